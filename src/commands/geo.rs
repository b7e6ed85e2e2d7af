use super::row::*;

pub const COMMANDS: &[Command] = &[];
