"""The file names and file contents that identify each format."""

PUBLISHED_SPLIT_FORMATS = ("tpc268", "fsc147", "plantnet300k")

# By format, a regular expression for the lower-case base name of one of its files.
FILE_NAME_SIGNATURES = {
    "tpc268": r"tpc268_(annotations\.json|train\.txt)",
    "fsc147": r"annotation_fsc147_384\.json|train_test_val_fsc_147\.json",
    "plantnet300k": r"plantnet300k_(metadata|species_id_2_name|species_names)\.(json|csv)",
    "cvppp": r"cvppp.*\.(h5|hdf5)|plant\d+_(centers|label)\.png",
    "tree-leaf-stomata": r"stm(hd|pp)\d+\.txt|labeled stomatal images\.csv",
    "mtc": r"\w+_[xy]m_\d{14}_\d+\.mat",
}
# A format, a file suffix, and a regular expression for the first and last 64 KiB of such a file.
# The first match wins, so specific signatures and formats that keep more geometry come first.
CONTENT_SIGNATURES = [
    ("mtc-uav", ".txt", r"(?m)^/images/DJI_.*\t/labels/DJI_.*\.csv"),
    ("mtc", ".txt", r"(?m)^/\w+/images/\w+_[XY]M_.*\t.*\.mat"),
    ("plantclef", ".csv", r"\A.*(learn_tag|image_backup_url|classid.*image_path)"),
    ("plantclef", ".xml", r"(?s)<Image>.*<(ClassId|LearnTag|MediaId)\b"),
    ("gbif", ".txt", r"\AgbifID\t"),
    (
        "inaturalist",
        ".csv",
        r"(?im)^(?=.*\bimage.url\b)(?=.*\b(user.login|quality.grade|observed.on)\b)",
    ),
    ("huggingface", ".jsonl", r'"file_name"\s*:'),
    ("cell-counter", ".xml", r"<CellCounter_Marker_File"),
    ("cvat", ".xml", r"<annotations[\s>]"),
    ("label-studio", ".json", r'"(original_width|was_cancelled|\w+(angle|point|gon|ctor)labels)"'),
    ("via", ".json", r'"(_via_img_metadata|shape_attributes)"'),
    ("via", ".csv", r"(?i)region.shape.attributes"),
    ("labelme", ".json", r'"shapes"\s*:'),
    (
        "inaturalist-2021",
        ".json",
        r'(?s)\A(?!.*"(bbox|segmentation)").*"(image_dir_name|specific_epithet|rights_holder)"',
    ),
    ("coco", ".json", r'"category_id"\s*:|"images"\s*:\s*\[\s*\{'),
    ("voc", ".xml", r"<annotation[\s>]"),
    ("yolo", ".txt", r"\A\s*\d+(\.0*)?([ \t]+-?[\d.,]+([eE]-?\d+)?){4}"),
    ("points", ".json", r'"points"\s*:|"c?x"\s*:|\[\s*\[\s*[\d.]+\s*,\s*[\d.]+\s*\]'),
]
