//! Convex hulls in two and three dimensions, and the alpha hull of voxels.

use bevy::math::{DVec2, DVec3, IVec3};
use bevy::platform::collections::HashSet;
use geo::{Area, ConvexHull, LineString, Polygon};

use crate::common::random::SeededRng;

/// The convex hull of points in a plane.
pub(crate) fn compute_convex_hull(points: impl Iterator<Item = DVec2>) -> Polygon {
    points.map(|point| point.to_array()).collect::<LineString>().convex_hull()
}

/// The area of the convex hull of `points`.
pub(crate) fn compute_area(points: impl Iterator<Item = DVec2>) -> f64 {
    compute_convex_hull(points).unsigned_area()
}

/// The volume of the convex hull of `points`, built incrementally from a 1 mm tetrahedron at the centroid.
pub(crate) fn compute_volume(points: &[DVec3]) -> f64 {
    let (centroid, mut rng) = (points.iter().sum::<DVec3>() / points.len() as f64, SeededRng::new(0, 0));
    let tetrahedron = [DVec3::splat(-1.0), DVec3::X, DVec3::Y, DVec3::Z].map(|vertex| 1e-3 * vertex);
    // Jitter of 10 µm prevents four coplanar points in a regular scan.
    let jitter_point =
        |&point: &DVec3| point - centroid + DVec3::from([(); 3].map(|()| f64::from(rng.sample_symmetric(1e-5))));
    let mut vertices: Vec<_> = points.iter().map(jitter_point).collect();
    vertices.sort_by(|a, b| b.length_squared().total_cmp(&a.length_squared()));
    vertices.splice(..0, tetrahedron);
    let build_face = |[a, b, c]: [usize; 3]| {
        let normal = (vertices[b] - vertices[a]).cross(vertices[c] - vertices[a]);
        ([a, b, c], normal, normal.dot(vertices[a]))
    };
    let mut faces = [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]].map(build_face).to_vec();
    for (index, &vertex) in vertices.iter().enumerate().skip(tetrahedron.len()) {
        let visible_faces = faces.extract_if(.., |(_, normal, plane_offset)| normal.dot(vertex) > *plane_offset);
        let edges: Vec<_> = visible_faces.flat_map(|([a, b, c], ..)| [[a, b], [b, c], [c, a]]).collect();
        let horizon = edges.iter().filter(|&&[from, to]| !edges.contains(&[to, from]));
        faces.extend(horizon.map(|&[from, to]| build_face([from, to, index])));
    }
    faces.iter().map(|(.., plane_offset)| plane_offset / 6.0).sum()
}

/// The voxel count after morphological closing (dilation, then erosion) with a ball of `radius` voxels.
pub(crate) fn count_closed_voxels(voxels: &[IVec3], radius: i32) -> usize {
    let offset_range = || -radius..=radius;
    let cube =
        offset_range().flat_map(|x| offset_range().flat_map(move |y| offset_range().map(move |z| IVec3::new(x, y, z))));
    let ball: Vec<_> = cube.filter(|offset| offset.length_squared() <= radius * radius).collect();
    let dilated: HashSet<_> = voxels.iter().flat_map(|&voxel| ball.iter().map(move |&offset| voxel + offset)).collect();
    dilated.iter().filter(|&&voxel| ball.iter().all(|&offset| dilated.contains(&(voxel + offset)))).count()
}
