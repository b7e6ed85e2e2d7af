//! Places on the Earth, and the scores that stand for them.
//!
//! A score is a column and a row of a square grid with their bits interleaved. Each cell of a coarser
//! grid is therefore one range of scores. The order of the arithmetic decides the last digits that
//! clients see, so it must stay as it is.

use crate::commands::call::double;
use crate::commands::{Error, Outcome};

/// In metres.
pub const EARTH_RADIUS: f64 = 6372797.560856;
/// The bits of a column or a row in the finest grid.
pub const FINEST: u32 = 26;

/// The degrees from minus this to plus this.
#[derive(Clone, Copy)]
pub struct Axis(pub f64);

pub const LONGITUDES: Axis = Axis(180.0);
/// Where the Web Mercator map ends.
pub const LATITUDES: Axis = Axis(85.05112878);

impl Axis {
    /// Which of `2^bits` equal parts holds `degrees`. The upper limit itself is in the one after the last.
    pub fn part(self, degrees: f64, bits: u32) -> i64 {
        ((degrees + self.0) / (2.0 * self.0) * f64::from(1 << bits)).floor() as i64
    }

    fn middle_of(self, part: u32) -> f64 {
        let edge = |part: f64| -self.0 + part / f64::from(1 << FINEST) * (2.0 * self.0);
        ((edge(part.into()) + edge(f64::from(part) + 1.0)) / 2.0).clamp(-self.0, self.0)
    }
}

pub fn interleave(column: i64, row: i64) -> u64 {
    let spread = |part: i64| (0..=FINEST).fold(0, |bits, bit| bits | (part as u64 >> bit & 1) << (2 * bit));
    spread(column) << 1 | spread(row)
}

fn even_bits(bits: u64) -> u32 {
    const KEPT: [u64; 5] = [
        0x3333_3333_3333_3333,
        0x0f0f_0f0f_0f0f_0f0f,
        0x00ff_00ff_00ff_00ff,
        0x0000_ffff_0000_ffff,
        0xffff_ffff,
    ];
    (0..)
        .zip(KEPT)
        .fold(bits & 0x5555_5555_5555_5555, |bits, (round, kept)| (bits | bits >> (1 << round)) & kept)
        as u32
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

impl Point {
    pub fn parse(longitude: &[u8], latitude: &[u8]) -> Outcome<Point> {
        let (longitude, latitude) = (double(longitude)?, double(latitude)?);
        if longitude.abs() > LONGITUDES.0 || latitude.abs() > LATITUDES.0 {
            return Err(Error::new(format_args!(
                "invalid longitude,latitude pair {longitude:.6},{latitude:.6}"
            )));
        }
        Ok(Point { longitude, latitude })
    }

    /// The middle of the cell. Any score gives some point.
    pub fn of_score(score: f64) -> Point {
        let bits = if score < 0.0 { score as i64 as u64 } else { score as u64 };
        Point {
            longitude: LONGITUDES.middle_of(even_bits(bits >> 1)),
            latitude: LATITUDES.middle_of(even_bits(bits)),
        }
    }

    fn bits(self, latitudes: Axis) -> u64 {
        interleave(LONGITUDES.part(self.longitude, FINEST), latitudes.part(self.latitude, FINEST))
    }

    pub fn score(self) -> f64 {
        self.bits(LATITUDES) as f64
    }

    /// The standard geohash, whose grid reaches the poles. A score has no bits for its last character.
    pub fn geohash(self) -> [u8; 11] {
        let (bits, alphabet) = (self.bits(Axis(90.0)), b"0123456789bcdefghjkmnpqrstuvwxyz");
        std::array::from_fn(|at| if at < 10 { alphabet[(bits >> (47 - 5 * at)) as usize % 32] } else { b'0' })
    }

    pub fn metres_north_or_south(self, other: Point) -> f64 {
        EARTH_RADIUS * (other.latitude.to_radians() - self.latitude.to_radians()).abs()
    }

    /// By the haversine formula.
    pub fn metres_to(self, other: Point) -> f64 {
        let across = ((other.longitude.to_radians() - self.longitude.to_radians()) / 2.0).sin();
        if across == 0.0 {
            return self.metres_north_or_south(other);
        }
        let (from, to) = (self.latitude.to_radians(), other.latitude.to_radians());
        let along = ((to - from) / 2.0).sin();
        let haversine = along * along + from.cos() * to.cos() * across * across;
        2.0 * EARTH_RADIUS * haversine.sqrt().min(1.0).asin()
    }
}
