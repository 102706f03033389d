"""Images and height rasters written by GDAL: every variant of one tile must yield the same trees."""

import json
import os
import re
import shlex
import subprocess

import numpy as np
import pytest
import shapely
import tifffile
from conftest import BINARY, ROOT, read_trees, run_gdal
from PIL import Image
from scipy.ndimage import binary_opening
from scipy.spatial import KDTree

REAL_TILE = ROOT.parent / "shared/data/imagery/neon-crowns/images/2018_BART_4_322000_4882000_image_crop.jpg"
WEST, NORTH, TILE_SIZE_PX = 322000, 4883000, 256
UTM = "EPSG:32619"
US_SURVEY_FOOT_M = 1200 / 3937


class Workspace:
    """A working directory in which to run GDAL and crownscape."""

    def __init__(self, directory):
        self.directory = directory

    def run_gdal(self, *commands, stdin=None):
        for command in commands:
            output = run_gdal(command, self.directory, stdin)
        return output

    def run_crownscape(self, arguments):
        command = [BINARY, *arguments.split(), "--json", "--overwrite"]
        return subprocess.run(command, cwd=self.directory, capture_output=True, text=True)

    def reconstruct_scene(self, arguments):
        """Returns the scene's area in hectares and the rows of its trees.csv."""
        result = self.run_crownscape(f"reconstruct {arguments} -o scene")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)["area_ha"], read_trees(self.directory / "scene")

    def reconstruct_ground_image(self, arguments):
        self.reconstruct_scene(arguments)
        return np.asarray(Image.open(self.directory / "scene/ground.jpg"), float)

    def transform_points(self, options, points):
        lines = self.run_gdal(f"gdaltransform -output_xy {options}", stdin="".join(f"{x} {y}\n" for x, y in points))
        return np.loadtxt(lines.splitlines(), ndmin=2)

    def compute_ground_area_ha(self, image):
        """Returns the area, in an equal-area CRS, of the pixels valid in any GDAL band mask, less a black collar."""
        info = json.loads(self.run_gdal(f"gdalinfo -json {image}"))
        corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * info["size"]
        copy = f"gdal_translate -co INTERLEAVE=PIXEL -a_nodata none {image}"
        self.run_gdal(f"{copy} -b mask,1 -b mask,2 -b mask,3 -ot Byte valid.tif", f"{copy} -b 1 -b 2 -b 3 pixels.tif")
        valid, pixels = (tifffile.imread(self.directory / name) for name in ("valid.tif", "pixels.tif"))
        valid = valid.any(axis=2) & ~binary_opening(pixels.max(axis=2) == 0, np.ones((5, 5)))
        return shapely.Polygon(self.transform_points(f"-t_srs EPSG:6933 {image}", corners)).area * valid.mean() / 1e4

    def copy_with_metadata(self, source, name, bands=(), geotransform=None):
        """Copies `source` to `name` through a VRT, adding the XML in `bands` or overriding `geotransform`."""
        self.run_gdal(f"gdal_translate -of VRT {source} edited.vrt")
        text, additions = (self.directory / "edited.vrt").read_text(), iter(bands)
        text = re.sub("</VRTRasterBand>", lambda end: next(additions, "") + end[0], text)
        (self.directory / "edited.vrt").write_text(re.sub("<GeoTransform>.*", lambda old: geotransform or old[0], text))
        self.run_gdal(f"gdal_translate edited.vrt {name}")


def get_columns(trees, *names):
    return np.array([[float(tree[name]) for name in names] for tree in trees])


def format_bounds_option(width, height, pixel_size=0.1, west=WEST, north=NORTH):
    return f"-a_ullr {west} {north} {west + width * pixel_size} {north - height * pixel_size}"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Reference images and their results: 1 ha of NEON imagery (else the demo), and a tile of it with a CHM."""
    workspace, source = (
        Workspace(tmp_path_factory.mktemp("tile")),
        REAL_TILE if REAL_TILE.exists() else ROOT / "scenes/demo.jpg",
    )
    workspace.run_gdal(
        f"gdal_translate -srcwin 0 0 1024 880 -a_srs {UTM} {format_bounds_option(1024, 880)} {source} hectare.tif",
        f"gdal_translate -srcwin 0 0 {TILE_SIZE_PX} {TILE_SIZE_PX} hectare.tif tile.tif",
        # Resampling at 10 cm would blur the smallest crowns below the detection limit.
        "gdalwarp -r lanczos -tr 0.043 0.043 hectare.tif drone.tif",
    )
    rows, cols = np.mgrid[:64, :64]
    tifffile.imwrite(workspace.directory / "ramp.tif", (8 + cols / 4 + rows / 8).astype("f4"))
    workspace.run_gdal(
        f"gdal_translate -a_srs {UTM} {format_bounds_option(64, 64, 0.5, WEST - 3, NORTH + 3)} ramp.tif chm.tif"
    )
    results = {
        name: workspace.reconstruct_scene(name)
        for name in ["hectare.tif", "drone.tif", "tile.tif", "tile.tif --chm chm.tif"]
    }
    assert len(results["tile.tif"][1]) >= 5
    return workspace.directory, results


@pytest.fixture
def workspace(originals, tmp_path):
    for name in ["hectare.tif", "drone.tif", "tile.tif", "chm.tif"]:
        (tmp_path / name).symlink_to(originals[0] / name)
    return Workspace(tmp_path)


@pytest.fixture
def expected(originals):
    return originals[1]


RGBA = "-b 1 -b 2 -b 3 -b mask -co ALPHA=YES"
GREY = "-co PHOTOMETRIC=MINISBLACK"
SMALL_TILES = "-co TILED=YES -co BLOCKXSIZE=112 -co BLOCKYSIZE=48"
LOSSLESS = [
    *(f"-co COMPRESS={name}" for name in ["PACKBITS", "LZMA", "LERC", "LERC_ZSTD", "WEBP -co WEBP_LOSSLESS=YES"]),
    f"-co COMPRESS=LZW -co PREDICTOR=2 {SMALL_TILES}",
    f"-co COMPRESS=LZMA -co PREDICTOR=2 -co INTERLEAVE=BAND {SMALL_TILES}",
    "-co COMPRESS=ZSTD -co BIGTIFF=YES",
    "-co COMPRESS=DEFLATE -co INTERLEAVE=BAND -co BLOCKYSIZE=256",
    "-of COG -co BLOCKSIZE=128",
    f"{RGBA} -co COMPRESS=WEBP -co WEBP_LOSSLESS=YES {SMALL_TILES}",
    f"{RGBA} -co COMPRESS=LERC_DEFLATE",
    "-b 1 -b 2 -b 3 -b 1 -scale_4 0 255 0 0 -co PHOTOMETRIC=RGB -colorinterp_4 undefined",
    "-b 3 -b 2 -b 1 -colorinterp blue,green,red",
    f"-b 3 -b 2 -b 1 -b 2 -b 2 -colorinterp blue,green,red,undefined,undefined {GREY} -co INTERLEAVE=BAND",
    "-ot UInt16 -co ENDIANNESS=BIG",
    "-ot UInt16 -scale 0 255 0 65535 -b 1 -b 2 -b 3 -b mask -colorinterp_4 alpha -co COMPRESS=LZW -co PREDICTOR=2",
    "-ot UInt16 -scale 0 255 0 4095 -co NBITS=12",
    "-ot Int16 -a_nodata -9999",
    "-ot Float32 -scale 0 255 0 1 -a_nodata nan -co COMPRESS=DEFLATE -co PREDICTOR=3",
    "-ot Float64 -co COMPRESS=LERC",
    "-mo AREA_OR_POINT=Point",
    f"-a_srs {UTM}+5703",
    "-co GEOTIFF_KEYS_FLAVOR=ESRI_PE",
    "-co PROFILE=BASELINE",
    "-of PNG",
    "-of PNG -ot UInt16 -scale 0 255 0 65535",
]


@pytest.mark.parametrize("options", LOSSLESS)
def test_a_lossless_variant_gives_the_same_trees(workspace, expected, options):
    workspace.run_gdal(f"gdal_translate {options} tile.tif other.tif")
    assert workspace.reconstruct_scene("other.tif") == expected["tile.tif"]


@pytest.mark.parametrize("options", ["", "-ro"])
def test_overviews_do_not_change_the_trees(workspace, expected, options):
    workspace.run_gdal("gdal_translate tile.tif other.tif", f"gdaladdo {options} other.tif 2 4")
    assert workspace.reconstruct_scene("other.tif") == expected["tile.tif"]


def test_band_descriptions_identify_the_colour_bands(workspace, expected):
    bands = [f"<Description>{name}</Description>" for name in ["Blue", "Green", "Red edge", "Red", "NIR"]]
    workspace.copy_with_metadata("-b 3 -b 2 -b 2 -b 1 -b 3 -colorinterp red,green,blue tile.tif", "other.tif", bands)
    assert workspace.reconstruct_scene("other.tif") == expected["tile.tif"]


def test_a_grey_tiff_relabelled_as_colour_opens(workspace, expected):
    workspace.run_gdal(f"gdal_translate {GREY} -colorinterp gray,undefined,undefined tile.tif odd.tif")
    with tifffile.TiffFile(workspace.directory / "odd.tif", mode="r+") as file:
        assert len(file.pages[0].extrasamples) == 2
        file.pages[0].tags["PhotometricInterpretation"].overwrite(2)
    assert workspace.reconstruct_scene("odd.tif") == expected["tile.tif"]


def test_palette_and_low_bit_depth_colours_match_gdal(workspace):
    Image.open(workspace.directory / "tile.tif").quantize(200).save(workspace.directory / "few.png")
    workspace.run_gdal(
        f"gdal_translate -a_srs {UTM} {format_bounds_option(TILE_SIZE_PX, TILE_SIZE_PX)} few.png palette.tif",
        "gdal_translate -expand rgb palette.tif expanded.tif",
        "gdal_translate -scale 0 255 0 63 -co NBITS=6 tile.tif six.tif",
        "gdal_translate -scale 0 63 0 255 -co NBITS=8 six.tif eight.tif",
    )
    assert workspace.reconstruct_scene("palette.tif") == workspace.reconstruct_scene("expanded.tif")
    assert workspace.reconstruct_scene("six.tif") == workspace.reconstruct_scene("eight.tif")


@pytest.mark.parametrize(
    "options",
    [
        "-co COMPRESS=LZW -co PREDICTOR=2 -co BLOCKYSIZE=99999",
        "-co COMPRESS=DEFLATE -co INTERLEAVE=BAND -co BLOCKYSIZE=99999",
        "-co COMPRESS=ZSTD -co ZSTD_LEVEL=1 -co BLOCKYSIZE=7",
    ],
)
def test_strips_too_large_for_memory_give_the_same_trees(workspace, options):
    workspace.run_gdal("gdal_translate -ot Float64 -outsize 2304 2304 -co TILED=YES tile.tif tiled.tif")
    workspace.run_gdal(f"gdal_translate {options} tiled.tif strips.tif")
    assert workspace.reconstruct_scene("strips.tif") == workspace.reconstruct_scene("tiled.tif")
    os.remove(workspace.directory / "tiled.tif")


@pytest.mark.parametrize(
    "options",
    [
        "-co COMPRESS=JPEG -co PHOTOMETRIC=YCBCR -co TILED=YES",
        f"-co COMPRESS=JPEG {RGBA}",
        "-co COMPRESS=JPEG -co INTERLEAVE=BAND",
        "-co COMPRESS=WEBP",
    ],
)
def test_a_lossy_variant_gives_gdals_pixels(workspace, options):
    workspace.run_gdal(f"gdal_translate {options} tile.tif lossy.tif", "gdal_translate lossy.tif decoded.tif")
    assert (
        abs(workspace.reconstruct_ground_image("lossy.tif") - workspace.reconstruct_ground_image("decoded.tif")).mean()
        < 2
    )


def test_reflectance_is_gamma_encoded(workspace):
    reflectance = (tifffile.imread(workspace.directory / "tile.tif") / 255) ** 2.2
    reflectance[:2] = 1
    tifffile.imwrite(workspace.directory / "light.tif", (0.3 * reflectance).astype("f4"), photometric="rgb")
    assert (
        abs(
            workspace.reconstruct_ground_image("light.tif --gsd 0.1") - workspace.reconstruct_ground_image("tile.tif")
        ).mean()
        < 12
    )


def assert_similar_trees(workspace, image, trees, expected_trees):
    assert len(trees) == pytest.approx(len(expected_trees), rel=0.05)
    assert get_columns(trees, "crown_width_m").mean() == pytest.approx(
        get_columns(expected_trees, "crown_width_m").mean(), rel=0.05
    )
    wkt = workspace.run_gdal(f"gdalsrsinfo --single-line -o wkt2 {image}").strip()
    stems = workspace.transform_points(f"-s_srs {shlex.quote(wkt)} -t_srs {UTM}", get_columns(trees, "x", "y"))
    assert np.median(KDTree(get_columns(expected_trees, "x", "y")).query(stems)[0]) < 0.3


def test_high_resolution_images_are_resampled_by_default(workspace, expected):
    workspace.run_gdal("gdalwarp -tr 0.02 0.02 hectare.tif other.tif")
    assert_similar_trees(
        workspace, "other.tif", workspace.reconstruct_scene("other.tif")[1], expected["hectare.tif"][1]
    )


@pytest.mark.parametrize(
    "options",
    ["-t_srs EPSG:4326", "-t_srs EPSG:3857 -tr 0.06 0.06 -dstalpha", "-t_srs EPSG:3437 -dstnodata 0", "-tr 0.03 0.05"],
)
def test_a_reprojected_variant_gives_similar_trees(workspace, expected, options):
    workspace.run_gdal(f"gdalwarp -r cubic {options} drone.tif other.tif")
    (area_ha, trees), (expected_ha, expected_trees) = workspace.reconstruct_scene("other.tif"), expected["drone.tif"]
    assert area_ha == pytest.approx(expected_ha, rel=0.01)
    assert_similar_trees(workspace, "other.tif", trees, expected_trees)


def test_a_south_up_variant_gives_similar_trees(workspace, expected):
    tifffile.imwrite(workspace.directory / "flipped.tif", tifffile.imread(workspace.directory / "hectare.tif")[::-1])
    workspace.run_gdal(
        f"gdal_translate -a_srs {UTM} -a_ullr {WEST} {NORTH - 88} {WEST + 102.4} {NORTH} flipped.tif other.tif"
    )
    assert_similar_trees(
        workspace, "other.tif", workspace.reconstruct_scene("other.tif")[1], expected["hectare.tif"][1]
    )


def format_geotransform(x=1000, y=2000, pixel_size=0.1, degrees=0):
    cos, sin = pixel_size * np.cos(np.radians(degrees)), pixel_size * np.sin(np.radians(degrees))
    return f"<GeoTransform>{x},{cos},{sin},{y},{sin},{-cos}</GeoTransform>"


ROTATED = format_geotransform(WEST, NORTH, degrees=30)
GEOREFERENCES = [
    (UTM, ROTATED, ""),
    (UTM, ROTATED, "-mo AREA_OR_POINT=Point"),
    ("EPSG:2263+6360", format_geotransform(1e6, 2e5, 0.1 / US_SURVEY_FOOT_M), ""),
    ("EPSG:2263+6360", format_geotransform(1e6, 2e5, 0.1 / US_SURVEY_FOOT_M), "-of PNG"),
    ("EPSG:3035", format_geotransform(4321000, 3210000), "-of PNG"),
    ("EPSG:2056", format_geotransform(2600000, 1200000), ""),
    ("ESRI:102003", format_geotransform(), ""),
    ("+proj=utm +zone=33 +south +ellps=GRS80", format_geotransform(5e5, 8e6), ""),
    ("+proj=tmerc +lon_0=24.5 +k=0.9999 +x_0=300 +datum=WGS84", format_geotransform(y=6e6), ""),
    (
        "+proj=tmerc +lon_0=9 +x_0=500 +ellps=bessel +towgs84=598,74,418,0.2,0.04,-2.4,6.7",
        format_geotransform(y=5.5e6),
        "",
    ),
    (
        "+proj=lcc +lat_1=44 +lat_2=46 +lat_0=43 +lon_0=-120 +x_0=900 +datum=NAD83 +units=us-ft",
        format_geotransform(pixel_size=0.33),
        "",
    ),
    ("+proj=lcc +lat_1=44 +lat_0=44 +lon_0=3 +k_0=0.9998 +y_0=700 +datum=WGS84", format_geotransform(), ""),
    ("+proj=merc +lat_ts=20 +lon_0=7 +datum=WGS84", format_geotransform(y=7e6, pixel_size=0.17), ""),
    ("+proj=laea +lat_0=-12 +lon_0=130 +x_0=50 +datum=WGS84", format_geotransform(), "-of PNG"),
    ("+proj=sterea +lat_0=52 +lon_0=5 +k=0.9999 +datum=WGS84", format_geotransform(), ""),
    ("+proj=omerc +lat_0=4 +lonc=115 +alpha=53 +gamma=50 +datum=WGS84", format_geotransform(), ""),
    ("+proj=longlat +ellps=GRS80", format_geotransform(10, 5, 1e-6), ""),
]


def assert_positions_match_gdal(workspace, image, reference_image):
    area_ha, trees = workspace.reconstruct_scene(image)
    assert area_ha == pytest.approx(workspace.compute_ground_area_ha(reference_image), rel=0.002)
    pixels = get_columns(trees, "col", "row")
    pixel_size = np.hypot(*np.diff(workspace.transform_points(reference_image, [(0, 0), (1, 0)]), axis=0)[0])
    assert get_columns(trees, "x", "y") == pytest.approx(
        workspace.transform_points(reference_image, pixels), abs=0.2 * pixel_size
    )
    result = workspace.run_crownscape("export scene -o crowns.geojson")
    assert result.returncode == 0, result.stderr
    crowns = shapely.from_geojson((workspace.directory / "crowns.geojson").read_text()).geoms
    degrees = workspace.transform_points(f"-t_srs EPSG:4326 {reference_image}", pixels)
    assert shapely.get_coordinates(shapely.centroid(crowns)) == pytest.approx(degrees, abs=2e-5)


@pytest.mark.parametrize(
    ("crs", "geotransform", "options"), GEOREFERENCES, ids=[f"{crs} {options}" for crs, _, options in GEOREFERENCES]
)
def test_tree_positions_match_gdals_pixel_transform(workspace, crs, geotransform, options):
    workspace.copy_with_metadata("tile.tif", f"-a_srs '{crs}' {options} other.tif", geotransform=geotransform)
    assert_positions_match_gdal(workspace, "other.tif", "other.tif")


@pytest.mark.parametrize(
    ("crs", "geotransform"),
    [
        (UTM, ROTATED),
        ("EPSG:2263+6360", format_geotransform(1e6, 2e5, 0.33)),
        ("EPSG:27700", format_geotransform(4e5, 3e5)),
    ],
)
def test_a_world_file_and_esri_wkt_georeference_a_jpeg(workspace, crs, geotransform):
    workspace.copy_with_metadata("tile.tif", f"-a_srs {crs} twin.tif", geotransform=geotransform)
    workspace.run_gdal("gdal_translate -co WORLDFILE=YES --config GDAL_PAM_ENABLED NO twin.tif other.jpg")
    (workspace.directory / "other.prj").write_text(workspace.run_gdal(f"gdalsrsinfo --single-line -o wkt_esri {crs}"))
    assert_positions_match_gdal(workspace, "other.jpg", "twin.tif")


def test_an_aux_xml_overrides_the_tiff_tags(workspace):
    workspace.run_gdal("gdal_translate tile.tif other.tif")
    aux_xml = f"<PAMDataset><SRS>EPSG:3857</SRS>{format_geotransform(y=8399738, pixel_size=0.2)}</PAMDataset>"
    (workspace.directory / "other.tif.aux.xml").write_text(aux_xml)
    assert_positions_match_gdal(workspace, "other.tif", "other.tif")


@pytest.mark.parametrize("options", ["", "-of PNG"])
@pytest.mark.parametrize(("unit", "metres"), [("metre", 1), ("US survey foot", US_SURVEY_FOOT_M)])
def test_local_coordinates_use_the_crs_unit(workspace, expected, options, unit, metres):
    crs = f'LOCAL_CS["Local Coordinates",LOCAL_DATUM["Local Datum",0],UNIT["{unit}",{metres}]]'
    bounds = format_bounds_option(TILE_SIZE_PX, TILE_SIZE_PX, 0.1 / metres, 0, 0)
    workspace.run_gdal(f"gdal_translate -a_srs '{crs}' {bounds} {options} tile.tif other.tif")
    area_ha, trees = workspace.reconstruct_scene("other.tif")
    assert area_ha == pytest.approx((TILE_SIZE_PX / 1000) ** 2, rel=0.001)
    assert get_columns(trees, "col", "row") == pytest.approx(get_columns(expected["tile.tif"][1], "col", "row"))


def write_rotated_tile(workspace, options):
    """Writes collared.tif: the tile rotated by 30 degrees, so that half of the pixels are nodata."""
    workspace.copy_with_metadata("tile.tif", "rotated.tif", geotransform=ROTATED)
    workspace.run_gdal(f"gdalwarp -tr 0.1 0.1 {options} rotated.tif collared.tif")


MASKED = "-b 1 -b 2 -b 3 -mask 4 --config GDAL_TIFF_INTERNAL_MASK"
GREEN_COLLAR = "-dstalpha -wo INIT_DEST=60,110,40,0"
COLLARS = [
    ("", ""),
    ("-wo INIT_DEST=255", ""),
    ("-dstnodata 255", ""),
    ("-ot UInt16 -dstnodata 65535", ""),
    ("-ot Float32 -dstnodata nan", "-co COMPRESS=LERC"),
    ("-ot Int16 -dstnodata -9999", f"-co SPARSE_OK=YES {SMALL_TILES}"),
    ("-dstnodata 7", "-co PROFILE=BASELINE"),
    ("-wo INIT_DEST=255,0,255", "-mo 'NODATA_VALUES=255 0 255'"),
    (GREEN_COLLAR, ""),
    (f"{GREEN_COLLAR} -ot UInt16", ""),
    (GREEN_COLLAR, f"-co COMPRESS=LERC {SMALL_TILES}"),
    (GREEN_COLLAR, f"-co COMPRESS=WEBP -co WEBP_LOSSLESS=YES {SMALL_TILES}"),
    (GREEN_COLLAR, f"{MASKED} YES"),
    (GREEN_COLLAR, f"{MASKED} NO"),
    (GREEN_COLLAR, "-of PNG"),
]


@pytest.mark.parametrize(("warp_options", "options"), COLLARS)
def test_a_nodata_collar_is_excluded_in_every_encoding(workspace, warp_options, options):
    write_rotated_tile(workspace, "-dstalpha")
    area_ha, trees = workspace.reconstruct_scene("collared.tif")
    assert area_ha == pytest.approx(workspace.compute_ground_area_ha("tile.tif"), rel=0.005)
    write_rotated_tile(workspace, f"-overwrite {warp_options}")
    workspace.run_gdal(f"gdal_translate {options} collared.tif other.tif")
    other_area_ha, other_trees = workspace.reconstruct_scene("other.tif")
    assert other_area_ha == pytest.approx(area_ha, rel=0.005)
    assert get_columns(other_trees, "x", "y") == pytest.approx(get_columns(trees, "x", "y"), abs=0.2)


@pytest.mark.parametrize(
    ("warp_options", "options"),
    [
        ("", "-co COMPRESS=JPEG -co PHOTOMETRIC=YCBCR"),
        ("-wo INIT_DEST=255", "-co COMPRESS=JPEG -co PHOTOMETRIC=YCBCR"),
        ("", "-of JPEG"),
        ("", "-co COMPRESS=WEBP"),
        (GREEN_COLLAR, "-of COG -co COMPRESS=JPEG"),
    ],
)
def test_compression_artefacts_at_a_collar_are_excluded(workspace, warp_options, options):
    write_rotated_tile(workspace, warp_options)
    workspace.run_gdal(f"gdal_translate {options} collared.tif other.tif")
    assert workspace.reconstruct_scene("other.tif")[0] == pytest.approx(
        workspace.compute_ground_area_ha("tile.tif"), rel=0.02
    )


def test_isolated_nodata_pixels_count_as_valid(workspace, expected):
    pixels = tifffile.imread(workspace.directory / "tile.tif")
    pixels[5::9, 5::9], pixels[100:160, 100:160, 2] = 0, 0
    tifffile.imwrite(workspace.directory / "specks.tif", pixels)
    bounds = format_bounds_option(TILE_SIZE_PX, TILE_SIZE_PX)
    workspace.run_gdal(f"gdal_translate -a_nodata 0 -a_srs {UTM} {bounds} specks.tif other.tif")
    assert workspace.reconstruct_scene("other.tif")[0] == pytest.approx(expected["tile.tif"][0])


IN_FEET = f"-scale 0 1 0 {1 / US_SURVEY_FOOT_M}"
STATE_PLANE = "gdalwarp -r bilinear -dstnodata -9999 -t_srs EPSG:3437 chm.tif feet.tif"
HEIGHT_RASTER_COMMANDS = [
    ["gdal_translate -of COG -co COMPRESS=LERC_ZSTD -co MAX_Z_ERROR=0.01 chm.tif"],
    ["gdal_translate -ot Float64 -co COMPRESS=LZMA -mo AREA_OR_POINT=Point chm.tif"],
    ["gdal_translate -ot Int16 -scale 10 11 0 100 -a_scale 0.01 -a_offset 10 chm.tif"],
    ["gdal_translate -ot UInt16 -scale 0 1 0 1000 -a_scale 0.001 -co PROFILE=BASELINE chm.tif"],
    ["gdalwarp -r bilinear -t_srs EPSG:4326 -dstalpha chm.tif"],
    ["gdalwarp -r bilinear -t_srs '+proj=tmerc +lon_0=-71 +datum=WGS84' -dstnodata nan chm.tif"],
    [f"gdal_translate {IN_FEET} -a_srs {UTM}+6360 chm.tif"],
    [STATE_PLANE, f"gdal_translate {IN_FEET} feet.tif"],
    [STATE_PLANE, "gdal_translate -a_srs EPSG:3437+5703 feet.tif"],
]


def assert_same_heights(workspace, expected):
    trees, expected_trees = (
        workspace.reconstruct_scene("tile.tif --chm other.tif")[1],
        expected["tile.tif --chm chm.tif"][1],
    )
    assert {tree["height_source"] for tree in trees} == {"chm"}
    assert get_columns(trees, "height_m") == pytest.approx(get_columns(expected_trees, "height_m"), abs=0.05)


@pytest.mark.parametrize("commands", HEIGHT_RASTER_COMMANDS, ids=[commands[-1] for commands in HEIGHT_RASTER_COMMANDS])
def test_a_height_raster_is_read_with_its_scale_unit_and_crs(workspace, expected, commands):
    workspace.run_gdal(*commands[:-1], f"{commands[-1]} other.tif")
    assert_same_heights(workspace, expected)


def test_the_band_unit_type_is_applied(workspace, expected):
    workspace.copy_with_metadata("-scale 0 1 0 100 chm.tif", "other.tif", ["<UnitType>cm</UnitType>"])
    assert_same_heights(workspace, expected)


CONTROL_POINTS = f"-a_srs {UTM} -gcp 0 0 {WEST} {NORTH} -gcp 99 0 {WEST + 9} {NORTH} -gcp 0 99 {WEST} {NORTH - 9}"


@pytest.mark.parametrize(
    ("options", "cause", "remedy"),
    [
        ("-of JP2OpenJPEG -co CODEC=JP2", "JPEG 2000", "gdal_translate"),
        ("-of HFA", "ERDAS", "gdal_translate"),
        ("-b 1 -co NBITS=1 -co COMPRESS=CCITTFAX4", "CCITT", "gdal_translate"),
        ("-ot CFloat32", "samples", "gdal_translate"),
        (CONTROL_POINTS, "control points", "gdalwarp"),
        (f"{CONTROL_POINTS} -of PNG", "control points", "gdalwarp"),
        ("-b 1", "1 band", "colour image"),
        (f"-b 1 -b 2 -b 3 -b 1 -b 1 {GREY} -colorinterp gray,undefined,undefined,undefined,undefined", "5 bands", "-b"),
        ("-co PROFILE=BASELINE --config GDAL_PAM_ENABLED NO", "no georeference", "--gsd"),
    ],
)
def test_an_unsupported_image_error_gives_the_cause_and_remedy(workspace, options, cause, remedy):
    workspace.run_gdal(f"gdal_translate {options} tile.tif other.tif")
    result = workspace.run_crownscape("reconstruct other.tif -o scene")
    assert result.returncode == 1 and all(substring in result.stderr for substring in ["other.tif", cause, remedy]), (
        result.stderr
    )


def test_a_multispectral_image_without_blue_is_rejected(workspace):
    bands = [f"<Description>{name}</Description>" for name in ["Green", "Red", "RedEdge"]]
    workspace.copy_with_metadata("-colorinterp gray,undefined,undefined tile.tif", "other.tif", bands)
    assert "no band described as blue" in workspace.run_crownscape("reconstruct other.tif -o scene").stderr


def test_unusual_files_match_gdals_ground_area(workspace, shared):
    images = sorted((shared / "data/imagery/odd-files").glob("*.tif"))
    areas = {image.name: workspace.reconstruct_scene(str(image))[0] for image in images}
    assert areas and areas == pytest.approx(
        {image.name: workspace.compute_ground_area_ha(image) for image in images}, rel=0.01
    )
