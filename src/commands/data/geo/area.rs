//! The area that a search covers, and the few ranges of scores that hold all of it.

use std::f64::consts::FRAC_PI_2;
use std::ops::Range;

use super::point::{EARTH_RADIUS, FINEST, LATITUDES, LONGITUDES, Point, interleave};

/// Half the width of the Web Mercator map, in metres.
pub const HALF_MAP: f64 = 20037726.37;
/// Degrees that make up for rounding.
const MARGIN: f64 = 1e-9;
/// Steps east and north. An unsorted reply lists the cells in this order, as Redis's does.
pub const NEIGHBOURS: [(i64, i64); 9] =
    [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];

/// In metres.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Circle { radius: f64 },
    Box { width: f64, height: f64 },
}

#[derive(Clone, Copy, Debug)]
pub struct Area {
    pub centre: Point,
    pub shape: Shape,
}

pub fn scores_of((column, row): (i64, i64), bits: u32) -> Range<f64> {
    let (cell, first_score) = (interleave(column, row), |cell: u64| (cell << (2 * (FINEST - bits))) as f64);
    first_score(cell)..first_score(cell + 1)
}

impl Area {
    /// The metres from the centre to `point`, if it is inside.
    pub fn distance_within(&self, point: Point) -> Option<f64> {
        match self.shape {
            Shape::Circle { radius } => Some(self.centre.metres_to(point)).filter(|&metres| metres <= radius),
            Shape::Box { width, height } => {
                let abreast = Point { latitude: point.latitude, ..self.centre };
                let is_inside = point.metres_north_or_south(self.centre) <= height / 2.0
                    && point.metres_to(abreast) <= width / 2.0;
                is_inside.then(|| self.centre.metres_to(point))
            }
        }
    }

    /// How many degrees of longitude and of latitude it reaches from the centre, at most.
    fn reach(&self) -> (f64, f64) {
        let (across, along) = match self.shape {
            Shape::Circle { radius } => (radius, radius),
            Shape::Box { width, height } => (width / 2.0, height / 2.0),
        };
        let latitudes = (along / EARTH_RADIUS).to_degrees().min(180.0);
        let nearest_pole = (self.centre.latitude.abs() + latitudes).min(LATITUDES.0);
        let sine = (across / EARTH_RADIUS / 2.0).min(FRAC_PI_2).sin() / nearest_pole.to_radians().cos();
        ((2.0 * sine.min(1.0).asin()).to_degrees() + MARGIN, latitudes + MARGIN)
    }

    /// The bits of the finest grid worth trying, whose cells are about as large as the area.
    fn likely_bits(&self) -> u32 {
        let radius = match self.shape {
            Shape::Circle { radius } => radius,
            Shape::Box { width, height } => width.hypot(height) / 2.0,
        };
        let narrowing =
            [66.0, 80.0].iter().filter(|&&latitude| self.centre.latitude.abs() > latitude).count();
        ((HALF_MAP / radius).log2().ceil() - 1.0 - narrowing as f64).clamp(1.0, FINEST.into()) as u32
    }

    /// The cells that it touches, unless they go beyond the centre's neighbours.
    fn cells(&self, bits: u32) -> Option<Vec<(i64, i64)>> {
        let (Point { longitude, latitude }, (across, along), side) = (self.centre, self.reach(), 1 << bits);
        let [west, column, east] = [-across, 0.0, across].map(|step| LONGITUDES.part(longitude + step, bits));
        let [south, row, north] =
            [-along, 0.0, along].map(|step| LATITUDES.part(latitude + step, bits).clamp(0, side - 1));
        if bits > 1 && [column - west, east - column, row - south, north - row].iter().any(|&gap| gap > 1) {
            return None;
        }
        let mut cells = Vec::new();
        for (column, row) in NEIGHBOURS.map(|(eastward, northward)| (column + eastward, row + northward)) {
            let cell = (column.rem_euclid(side), row);
            if (west..=east).contains(&column) && (south..=north).contains(&row) && !cells.contains(&cell) {
                // Points right on the eastern or northern limit have scores just outside the grid.
                let with_limit = |part: i64| part..=if part == side - 1 { side } else { part };
                cells.extend(
                    with_limit(cell.0).flat_map(|column| with_limit(row).map(move |row| (column, row))),
                );
            }
        }
        Some(cells)
    }

    /// They do not overlap.
    pub fn score_ranges(&self) -> impl Iterator<Item = Range<f64>> {
        let found = (1..=self.likely_bits()).rev().find_map(|bits| Some((bits, self.cells(bits)?)));
        let (bits, cells) = found.expect("the coarsest grid has only neighbours");
        cells.into_iter().map(move |cell| scores_of(cell, bits))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_point_of_an_area_is_in_exactly_one_of_its_ranges() {
        let (mut rng, mut inside) = (fastrand::Rng::with_seed(9), 0);
        let mut near = |centre: Point, degrees: f64| {
            let mut step = || (rng.f64() * 2.0 - 1.0) * degrees;
            let longitude = centre.longitude + step();
            let wrapped = (longitude + 180.0).rem_euclid(360.0) - 180.0;
            let longitude = if step() > 0.0 { wrapped } else { longitude.clamp(-180.0, 180.0) };
            Point { longitude, latitude: (centre.latitude + step()).clamp(-LATITUDES.0, LATITUDES.0) }
        };
        for round in 0..6000 {
            let (centre, size) = (near(Point::default(), 200.0), 1.2f64.powi(round / 2 % 100));
            let shape = match round % 2 {
                0 => Shape::Circle { radius: size },
                _ => Shape::Box { width: size * 2.0, height: size * f64::from(round % 7) },
            };
            let area = Area { centre, shape };
            let ranges: Vec<_> = area.score_ranges().collect();
            for spread in 1..40 {
                let score = near(centre, size / 300_000.0 * f64::from(spread)).score();
                if area.distance_within(Point::of_score(score)).is_some() {
                    assert_eq!(
                        ranges.iter().filter(|range| range.contains(&score)).count(),
                        1,
                        "{area:?} {score}"
                    );
                    inside += 1;
                }
            }
        }
        assert!(inside > 20_000, "{inside}");
    }

    #[test]
    fn a_small_area_takes_few_scores() {
        let area = Area {
            centre: Point { longitude: 13.4, latitude: 52.5 },
            shape: Shape::Circle { radius: 1000.0 },
        };
        assert!(area.score_ranges().map(|range| range.end - range.start).sum::<f64>() < 2f64.powi(52) / 1e6);
    }
}
