//! The cells in which Redis looks for an area's places, in its order.
//!
//! They can miss places near a pole or longitude 180, and they decide what `ANY` finds. So they serve only to
//! repeat a search that Redis has stored.

use std::ops::Range;

use super::area::{Area, HALF_MAP, NEIGHBOURS, Shape, scores_of};
use super::point::{Axis, EARTH_RADIUS, FINEST, LATITUDES, LONGITUDES, Point};

/// The degrees that the area covers along one axis.
#[derive(Clone, Copy)]
struct Extent {
    axis: Axis,
    centre: f64,
    reach: f64,
}

impl Extent {
    /// The part of the grid that is `step` away from the centre's. Each axis wraps around.
    fn part(self, step: i64, bits: u32) -> i64 {
        let own = self.axis.part(self.centre, bits);
        if step == 0 { own } else { (own + step).rem_euclid(1 << bits) }
    }

    fn edges(self, step: i64, bits: u32) -> [f64; 2] {
        let (part, limit) = (self.part(step, bits) as f64, self.axis.0);
        [part, part + 1.0].map(|edge| -limit + edge / f64::from(1 << bits) * (2.0 * limit))
    }

    fn outgrows_neighbours(self, bits: u32) -> bool {
        self.edges(1, bits)[1] < self.centre + self.reach
            || self.edges(-1, bits)[0] > self.centre - self.reach
    }

    /// Whether the area ends within the centre's part, on that side.
    fn stops_short_of(self, step: i64, bits: u32) -> bool {
        let [low, high] = self.edges(0, bits);
        step < 0 && low < self.centre - self.reach || step > 0 && high > self.centre + self.reach
    }
}

fn first_bits(radius: f64, latitude: f64) -> u32 {
    if radius == 0.0 {
        return FINEST;
    }
    let doublings = std::iter::successors(Some(radius), |reach| Some(reach * 2.0));
    let narrowing = [66.0, 80.0].iter().filter(|&&limit| latitude.abs() > limit).count();
    let bits = doublings.take_while(|&reach| reach < HALF_MAP).count().saturating_sub(1 + narrowing);
    (bits as u32).clamp(1, FINEST)
}

pub fn score_ranges(area: Area) -> Vec<Range<f64>> {
    let Point { longitude, latitude } = area.centre;
    let (across, along, radius) = match area.shape {
        Shape::Circle { radius } => (radius, radius, radius),
        Shape::Box { width, height } => (width / 2.0, height / 2.0, width.hypot(height) / 2.0),
    };
    let degrees = |angle: f64| angle / 1f64.to_radians();
    let rows = Extent { axis: LATITUDES, centre: latitude, reach: degrees(along / EARTH_RADIUS) };
    let poleward = if latitude < 0.0 { latitude - rows.reach } else { latitude + rows.reach };
    let reach = degrees(across / EARTH_RADIUS / poleward.to_radians().cos());
    let columns = Extent { axis: LONGITUDES, centre: longitude, reach };

    let mut bits = first_bits(radius, latitude);
    if bits > 1 && (rows.outgrows_neighbours(bits) || columns.outgrows_neighbours(bits)) {
        bits -= 1;
    }
    let is_visited = |&(eastward, northward): &(i64, i64)| {
        bits == 1 || !columns.stops_short_of(eastward, bits) && !rows.stops_short_of(northward, bits)
    };
    let steps = NEIGHBOURS.into_iter().filter(is_visited);
    let mut cells: Vec<_> =
        steps.map(|(east, north)| (columns.part(east, bits), rows.part(north, bits))).collect();
    cells.dedup();
    cells.into_iter().map(|cell| scores_of(cell, bits)).collect()
}
