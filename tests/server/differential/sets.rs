use super::generator::Family;

pub const FAMILY: Family = Family { templates: &[], placeholder: |_, _| None, tolerates: |_, _, _| false };
