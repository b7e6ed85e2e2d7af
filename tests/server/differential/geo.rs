//! Commands on places.

use super::generator::{Family, Generator};
use crate::support::{Reply, Request};

pub const FAMILY: Family = Family { templates: TEMPLATES, placeholder, tolerates };

const TEMPLATES: &[(usize, &str)] = &[
    (20, "GEOADD $geo [NX|XX|CH] $longitude $latitude $place [$longitude $latitude $place]"),
    (4, "GEODIST $geo $place $place [$geounit]"),
    (5, "GEOPOS,GEOHASH $geo [$place]"),
    (
        5,
        "GEORADIUS,GEORADIUS_RO $geo $longitude $latitude $georadius $geounit [ASC|DESC|COUNT 2,5,0|WITHDIST|WITHHASH|WITHCOORD]",
    ),
    (
        5,
        "GEORADIUSBYMEMBER,GEORADIUSBYMEMBER_RO $geo $place $georadius $geounit [ASC|COUNT 2|WITHDIST|STORE,STOREDIST $geofound]",
    ),
    (
        5,
        "GEOSEARCH $geo FROMLONLAT $longitude $latitude BYBOX $georadius $georadius $geounit [DESC|COUNT 3|ANY|WITHDIST|FROMMEMBER $place]",
    ),
    (
        3,
        "GEOSEARCH $geo FROMMEMBER $place ASC WITHDIST WITHHASH [BYRADIUS $georadius $geounit|BYBOX 9 9 KM|STOREDIST]",
    ),
    (
        3,
        "GEOSEARCHSTORE $geofound $geo BYRADIUS $georadius $geounit FROMMEMBER $place [STOREDIST|COUNT 2|WITHHASH]",
    ),
];

fn placeholder(name: &str, generator: &mut Generator) -> Option<Vec<u8>> {
    let (is_odd, fraction) = (generator.rng.u8(..25) == 0, generator.rng.f64());
    Some(match (name, is_odd) {
        ("geo", _) => generator.pick("geo0|geo1|geo2"),
        ("geofound", _) => generator.pick("found0|found1"),
        ("place", _) => format!("p{}", generator.rng.u8(..12)).into(),
        ("longitude" | "latitude", true) => generator.pick("x|181|-200.5|inf|"),
        ("longitude", false) => (fraction * 8.0 - 4.0).to_string().into(),
        ("latitude", false) => (fraction * 8.0 + 40.0).to_string().into(),
        ("georadius", true) => generator.pick("x|-1|0"),
        ("georadius", false) => generator.pick("100|250.5|400|900"),
        ("geounit", true) => generator.pick("yards|"),
        ("geounit", false) => generator.pick("km|km|KM|mi|m|ft"),
        _ => return None,
    })
}

fn tolerates(request: &Request, theirs: &Reply, ours: &Reply) -> bool {
    let has = |option: &str| request.0.iter().any(|word| word.eq_ignore_ascii_case(option.as_bytes()));
    match (theirs, ours) {
        _ if !request.name().starts_with("GEORADIUS") && !request.name().starts_with("GEOSEARCH") => false,
        // Redis repeats the command's name as the client spelled it.
        (Reply::Error(theirs), Reply::Error(ours)) => {
            theirs.contains("exactly one of") && theirs.eq_ignore_ascii_case(ours)
        }
        _ if has("ANY") => theirs.shape() == ours.shape(),
        _ => {
            !["ASC", "DESC", "COUNT"].into_iter().any(has) && theirs.clone().sorted() == ours.clone().sorted()
        }
    }
}
