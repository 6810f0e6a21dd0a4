//! The codes of the tags that are read.

pub const WIDTH: u16 = 256;
pub const LENGTH: u16 = 257;
pub const BITS_PER_SAMPLE: u16 = 258;
pub const COMPRESSION: u16 = 259;
pub const PHOTOMETRIC: u16 = 262;
pub const FILL_ORDER: u16 = 266;
pub const DESCRIPTION: u16 = 270;
pub const STRIP_OFFSETS: u16 = 273;
pub const SAMPLES_PER_PIXEL: u16 = 277;
pub const ROWS_PER_STRIP: u16 = 278;
pub const STRIP_BYTE_COUNTS: u16 = 279;
pub const PLANAR_CONFIGURATION: u16 = 284;
pub const T4_OPTIONS: u16 = 292;
pub const SOFTWARE: u16 = 305;
pub const PREDICTOR: u16 = 317;
pub const TILE_WIDTH: u16 = 322;
pub const TILE_LENGTH: u16 = 323;
pub const TILE_OFFSETS: u16 = 324;
pub const TILE_BYTE_COUNTS: u16 = 325;
pub const SUB_IFDS: u16 = 330;
pub const EXTRA_SAMPLES: u16 = 338;
pub const SAMPLE_FORMAT: u16 = 339;
pub const JPEG_TABLES: u16 = 347;
pub const YCBCR_SUBSAMPLING: u16 = 530;
pub const DEPTH: u16 = 32997;
pub const TILE_DEPTH: u16 = 32998;
pub const GDAL_NODATA: u16 = 42113;

/// The tags that become attributes, under tifffile's names for them.
pub const ATTRIBUTES: &[(u16, &str)] = &[
    (PHOTOMETRIC, "PhotometricInterpretation"),
    (DESCRIPTION, "ImageDescription"),
    (274, "Orientation"),
    (282, "XResolution"),
    (283, "YResolution"),
    (296, "ResolutionUnit"),
    (SOFTWARE, "Software"),
    (306, "DateTime"),
    (33550, "ModelPixelScaleTag"),
    (33922, "ModelTiepointTag"),
    (34264, "ModelTransformationTag"),
    (34735, "GeoKeyDirectoryTag"),
    (34736, "GeoDoubleParamsTag"),
    (34737, "GeoAsciiParamsTag"),
    (42112, "GDAL_METADATA"),
    (GDAL_NODATA, "GDAL_NODATA"),
];
