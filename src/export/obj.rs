//! Wavefront OBJ, y up. It has no instancing, and few readers tint textures, so tints are baked into the textures.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bevy::math::Vec3;
use image::buffer::ConvertBuffer;

use super::mesh_scene::MeshScene;
use super::placement::{MeshPlacement, resolve_tint};
use crate::common::colour::Srgb;
use crate::common::error::{InFile, Result};
use crate::common::image_codec;
use crate::mesh::{Mesh, MeshPart};

/// Replaces the leaves' vertex colours, which OBJ cannot store.
const MEAN_LEAF_SHADE: f32 = 0.7;

pub(super) fn write_obj(mesh_scene: &MeshScene, path: &Path) -> Result<()> {
    write_files(mesh_scene, path).in_file(path)
}

/// Replaces the whitespace in `name`, because OBJ readers split names at spaces.
fn replace_whitespace(name: &str) -> String {
    name.replace(|character: char| character.is_whitespace() || character.is_control(), "_")
}

fn get_file_stem(path: &Path) -> String {
    replace_whitespace(&path.file_stem().unwrap_or_default().to_string_lossy())
}

/// Lists the generated textures of the OBJ file at `path`, relative to its directory.
pub(super) fn list_textures(path: &Path) -> Vec<PathBuf> {
    let stem = get_file_stem(path);
    let material_library = fs::read_to_string(path.with_file_name(format!("{stem}.mtl"))).unwrap_or_default();
    let textures = material_library.lines().filter_map(|line| line.strip_prefix("map_Kd ")).map(PathBuf::from);
    // Match only the name pattern of `write_files`, so that user-added textures are kept.
    let parse_texture_index = |texture: &Path| texture.file_stem()?.to_str()?.rsplit_once('-')?.1.parse::<u32>().ok();
    textures
        .filter(|texture| {
            texture.parent() == Some(format!("{stem}-textures").as_ref()) && parse_texture_index(texture).is_some()
        })
        .collect()
}

fn write_files(mesh_scene: &MeshScene, path: &Path) -> std::io::Result<()> {
    let stem = get_file_stem(path);
    fs::create_dir(path.with_file_name(format!("{stem}-textures")))?;
    let (mut file, mut material_library) = (BufWriter::new(File::create(path)?), String::new());
    writeln!(file, "mtllib {stem}.mtl")?;
    let (mut materials, mut first_vertex) = (HashMap::new(), 1);
    for placement in &mesh_scene.placements {
        writeln!(file, "o {}", replace_whitespace(&mesh_scene.get_node_name(placement)))?;
        for part @ MeshPart { mesh, material } in &mesh_scene.meshes[placement.mesh_index].parts {
            let (tint, material_count) = (resolve_tint(material, mesh.is_cards, placement.leaf_tint), materials.len());
            let material_index =
                *materials.entry((Arc::as_ptr(&material.texture), Srgb::from_linear(tint))).or_insert(material_count);
            let name = format!("{}-{material_index}", replace_whitespace(&material.texture.name));
            if material_index == material_count {
                let (bytes, extension) = encode_tinted_texture(part, tint);
                let texture = format!("{stem}-textures/{name}.{extension}");
                fs::write(path.with_file_name(&texture), bytes)?;
                let alpha = if mesh.is_cards { format!("map_d {texture}\n") } else { String::new() };
                material_library +=
                    &format!("newmtl {name}\nKd 1 1 1\nKs 0 0 0\nNs 5\nillum 1\nmap_Kd {texture}\n{alpha}\n");
            }
            writeln!(file, "usemtl {name}")?;
            file.write_all(&format_mesh(mesh, placement, first_vertex))?;
            first_vertex += mesh.positions.len() as u64;
        }
    }
    fs::write(path.with_file_name(format!("{stem}.mtl")), material_library)?;
    file.flush()
}

fn encode_tinted_texture(MeshPart { mesh, material }: &MeshPart, tint: Vec3) -> (Vec<u8>, &'static str) {
    if !mesh.is_cards {
        return (image_codec::encode_jpeg(&material.texture.image.convert(), 90), "jpg");
    }
    let mut texture = material.texture.image.clone();
    for texel in texture.pixels_mut() {
        let colour = Srgb([texel[0], texel[1], texel[2]]).to_linear() * tint * MEAN_LEAF_SHADE;
        texel.0[..3].copy_from_slice(&Srgb::from_linear(colour).0);
    }
    (image_codec::encode_png(&texture), "png")
}

/// Formats `mesh` as OBJ text. Avoids `write!`, whose float formatting would dominate the export time.
fn format_mesh(mesh: &Mesh, placement: &MeshPlacement, first_vertex: u64) -> Vec<u8> {
    let (mut text, mut digit_buffer) = (Vec::new(), itoa::Buffer::new());
    for ((position, normal), uv) in mesh.positions.iter().zip(&mesh.normals).zip(&mesh.uvs) {
        push_line::<4>(&mut text, "v", &(placement.translation + placement.scale * position).to_array());
        push_line::<2>(&mut text, "vn", &(normal / placement.scale).normalize().to_array());
        push_line::<4>(&mut text, "vt", &[uv.x, 1.0 - uv.y]);
    }
    for triangle in mesh.indices.as_chunks::<3>().0 {
        text.push(b'f');
        for &vertex_index in triangle {
            let number = digit_buffer.format(first_vertex + u64::from(vertex_index)).as_bytes();
            for separator in *b" //" {
                text.push(separator);
                text.extend_from_slice(number);
            }
        }
        text.push(b'\n');
    }
    text
}

/// Appends a line of `keyword` and `numbers`, each with at most `DECIMALS` decimal places.
fn push_line<const DECIMALS: u32>(text: &mut Vec<u8>, keyword: &str, numbers: &[f32]) {
    let (scale, mut digit_buffer) = (10u64.pow(DECIMALS), itoa::Buffer::new());
    text.extend_from_slice(keyword.as_bytes());
    for &number in numbers {
        let scaled = (f64::from(number.abs()) * scale as f64 + 0.5) as u64;
        text.extend_from_slice(if number < 0.0 { b" -" } else { b" " });
        text.extend_from_slice(digit_buffer.format(scaled / scale).as_bytes());
        if !scaled.is_multiple_of(scale) {
            // Adding `scale` preserves the fraction's leading zeros; its leading 1 is then dropped.
            text.push(b'.');
            text.extend_from_slice(&digit_buffer.format(scale + scaled % scale).as_bytes()[1..]);
        }
    }
    text.push(b'\n');
}

#[cfg(test)]
mod tests {
    #[test]
    fn push_line_preserves_sign_and_leading_fraction_zeros() {
        let mut text = Vec::new();
        super::push_line::<4>(&mut text, "v", &[-0.005, 12.0, 0.99999, -1203.25]);
        assert_eq!(text, b"v -0.0050 12 1 -1203.2500\n");
    }
}
