//! Refuses the TIFFs of instruments whose series follow from metadata of their own. Read as plain pages, they would
//! have another shape than tifffile gives them, or other values.

use arrayd_tensor::{Result, bail};

use super::directory::{Directory, File};
use super::tag;

/// What Micro-Manager writes after the header of a stack, and of an NDTiff dataset.
const MICRO_MANAGER_MARKS: [u32; 2] = [54_773_648, 483_729];

fn refuse_first(kinds: &[(bool, &str)]) -> Result<()> {
    match kinds.iter().find(|(is_it, _)| *is_it) {
        Some((_, kind)) => bail!(
            InvalidArgument,
            "it is a TIFF file of the kind {kind}, which is not read; convert it to OME-TIFF in one file"
        ),
        None => Ok(()),
    }
}

/// Those whose tags say the wrong thing of their pixels.
pub fn refuse_misleading(file: &File, first: &Directory) -> Result<()> {
    let software = file.text_of(first, tag::SOFTWARE)?;
    let software = software.as_deref().unwrap_or_default();
    let has_untagged_floats =
        file.integer(first, tag::BITS_PER_SAMPLE)? == Some(32) && !first.has(tag::SAMPLE_FORMAT);
    refuse_first(&[
        (first.has(34412), "Zeiss LSM"),
        (first.has(65420) && first.has(271), "Hamamatsu NDPI"),
        (software == "ISS Vista" && first.has(tag::DEPTH), "ISS Vista"),
        (software.starts_with("Philips DP"), "Philips DP"),
        (software.starts_with("IndicaLabsImageWriter") && has_untagged_floats, "Indica Labs"),
    ])
}

/// Those whose own metadata counts before an OME or ImageJ description.
pub fn refuse_before_ome(file: &File, first: &Directory) -> Result<()> {
    let mark = file.input.read(8, 4)?;
    let is_marked =
        MICRO_MANAGER_MARKS.iter().any(|known| *mark == known.to_le_bytes() || *mark == known.to_be_bytes());
    refuse_first(&[(first.has(51123) && is_marked, "Micro-Manager stack")])
}

/// Those that count only where there is no such description.
pub fn refuse_others(file: &File, first: &Directory) -> Result<()> {
    let (software, description) =
        (file.text_of(first, tag::SOFTWARE)?, file.text_of(first, tag::DESCRIPTION)?);
    let (software, description) =
        (software.as_deref().unwrap_or_default(), description.as_deref().unwrap_or_default());
    let starts = |code, start: &[u8]| -> Result<bool> {
        let entry = first.find(code).filter(|&entry| file.holds(entry));
        Ok(entry.map(|entry| file.bytes(entry)).transpose()?.is_some_and(|bytes| bytes.starts_with(start)))
    };
    let is_ventana = software.contains("Ventana")
        || software.starts_with("ScanOutputManager")
        || ["Label Image", "Label_Image", "Probability_Image"].contains(&description);
    let is_scanimage = software.starts_with("SI.")
        || description.starts_with("state.")
        || description.contains("scanimage.SI");
    let is_gel = |directory: &Directory| directory.has(33445) && !directory.has(37701);
    refuse_first(&[
        (first.has(34362), "Olympus FluoView"),
        (first.has(33628), "MetaMorph STK"),
        (first.has(33560) || first.has(33471), "Olympus SIS"),
        (description.starts_with("Aperio "), "Aperio SVS"),
        (description.ends_with("</scn>"), "Leica SCN"),
        (software.starts_with("PerkinElmer-QPI"), "PerkinElmer QPI"),
        (first.has(700) && is_ventana, "Ventana BIF"),
        (starts(65000, b"<Argos")?, "Argos AVS"),
        (file.is_big() && starts(65001, b"<metadata>")?, "Thermo Fisher EER"),
        (is_scanimage, "ScanImage"),
        (
            is_gel(first) || file.directory_if_any(first.next)?.as_ref().is_some_and(is_gel),
            "Molecular Dynamics GEL",
        ),
    ])
}
