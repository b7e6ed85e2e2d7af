//! Valkey's `BYPOLYGON`. Edges are straight lines in longitude and latitude.

use super::area::{Area, Shape};
use super::point::Point;
use crate::commands::{Error, Outcome};
use crate::protocol::{Args, parse_integer};

pub struct Polygon(Vec<Point>);

impl Polygon {
    pub fn parse(args: &mut Args) -> Outcome<Polygon> {
        let count = parse_integer(args.word()).ok_or_else(|| Error::new("invalid number of vertices"))?;
        if !(3..=args.len() as i64 / 2).contains(&count) {
            return Err(Error::new("GEOSEARCH BYPOLYGON must have at least 3 vertices"));
        }
        (0..count).map(|_| Point::parse(args.word(), args.word())).collect::<Outcome<_>>().map(Polygon)
    }

    /// A circle that holds all of it. Distances count from its centre, the mean direction of the vertices.
    pub fn surroundings(&self) -> Area {
        let mut sum = [0.0; 3];
        for vertex in &self.0 {
            let (longitude, latitude) = (vertex.longitude.to_radians(), vertex.latitude.to_radians());
            let direction =
                [latitude.cos() * longitude.cos(), latitude.cos() * longitude.sin(), latitude.sin()];
            sum.iter_mut().zip(direction).for_each(|(sum, part)| *sum += part);
        }
        let [x, y, z] = sum.map(|sum| sum / self.0.len() as f64);
        let centre = Point { longitude: y.atan2(x).to_degrees(), latitude: z.atan2(x.hypot(y)).to_degrees() };
        // No point of it is further than a walk along the centre's parallel and then along a meridian.
        let reach = |gap: &dyn Fn(&Point) -> f64| self.0.iter().map(gap).fold(0.0, f64::max).to_radians();
        let across =
            reach(&|vertex| (vertex.longitude - centre.longitude).abs()) * centre.latitude.to_radians().cos();
        let along = reach(&|vertex| (vertex.latitude - centre.latitude).abs());
        Area { centre, shape: Shape::Circle { radius: (across + along) * super::point::EARTH_RADIUS + 1.0 } }
    }

    /// Whether a line from the point to the east crosses an odd number of edges.
    pub fn contains(&self, Point { longitude, latitude }: Point) -> bool {
        let is_crossed = |(one, other): &(&Point, &Point)| {
            let eastward = (other.longitude - one.longitude) * (latitude - one.latitude)
                / (other.latitude - one.latitude);
            (one.latitude > latitude) != (other.latitude > latitude) && longitude < one.longitude + eastward
        };
        self.0.iter().zip(self.0.iter().cycle().skip(1)).filter(is_crossed).count() % 2 == 1
    }
}
