//! Calls libjpeg, whose errors come back by unwinding through its frames.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem::zeroed;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use arrayd_tensor::{Cancel, Result};
use mozjpeg_sys::{self as ffi, J_COLOR_SPACE, jpeg_common_struct, jpeg_decompress_struct, jpeg_error_mgr};

use crate::codecs::damaged;

/// A JPEG image, and the size that it must have.
pub struct Image<'a> {
    /// A stream of tables alone, which is read first unless it is empty.
    pub tables: &'a [u8],
    pub bytes: &'a [u8],
    /// Whether its components are red, green and blue, whatever libjpeg would guess.
    pub is_rgb: bool,
    pub most_rows: usize,
    pub columns: usize,
    pub samples: usize,
}

/// libjpeg's number for an error.
struct Failure(c_int);

/// libjpeg requires that this does not return. Unlike a panic, this unwinding is not logged.
unsafe extern "C-unwind" fn fail(state: &mut jpeg_common_struct) {
    // SAFETY: `err` points to the error manager of `decompress`, which outlives `state`.
    resume_unwind(Box::new(Failure(unsafe { (*state.err).msg_code })))
}

extern "C-unwind" fn ignore_warning(_: &mut jpeg_common_struct, _: c_int) {}

/// Writes the image's first rows to `out`, as many as fit, and returns their bytes.
pub fn decompress(image: &Image, out: &mut [u8], cancel: &Cancel) -> Result<usize> {
    // SAFETY: both are C structs of numbers, pointers and optional functions, which libjpeg expects to be zeroed.
    let (mut errors, mut state): (jpeg_error_mgr, jpeg_decompress_struct) = unsafe { (zeroed(), zeroed()) };
    // SAFETY: this only fills in `errors`.
    unsafe { ffi::jpeg_std_error(&mut errors) };
    errors.error_exit = Some(fail);
    errors.emit_message = Some(ignore_warning);
    state.common.err = &raw mut errors;
    // SAFETY: `state` is zeroed but for its error manager, and neither moves before it is destroyed.
    let result = catch_unwind(AssertUnwindSafe(|| unsafe { run(&mut state, image, out, cancel) }));
    // SAFETY: libjpeg allows this at any point, after an error too.
    unsafe { ffi::jpeg_destroy_decompress(&mut state) };
    result.unwrap_or_else(|cause| match cause.downcast::<Failure>() {
        Ok(failure) => {
            Err(damaged(format_args!("libjpeg cannot decode a strip or tile (its error {})", failure.0)))
        }
        Err(panic) => resume_unwind(panic),
    })
}

/// # Safety
/// `state` is zeroed, but for an error manager that unwinds.
unsafe fn run(
    state: &mut jpeg_decompress_struct,
    image: &Image,
    out: &mut [u8],
    cancel: &Cancel,
) -> Result<usize> {
    // SAFETY: libjpeg reads each slice only within its length, and both outlive `state`'s use of them.
    unsafe {
        ffi::jpeg_create_decompress(state);
        if !image.tables.is_empty() {
            ffi::jpeg_mem_src(state, image.tables.as_ptr(), image.tables.len() as _);
            ffi::jpeg_read_header(state, 0);
        }
        ffi::jpeg_mem_src(state, image.bytes.as_ptr(), image.bytes.len() as _);
        ffi::jpeg_read_header(state, 1);
    }
    let (rows, columns) = (state.image_height as usize, state.image_width as usize);
    let samples = state.num_components as usize;
    if rows > image.most_rows || columns != image.columns || samples != image.samples {
        return Err(damaged(format_args!(
            "a JPEG strip or tile has the shape ({rows}, {columns}, {samples})"
        )));
    }
    if image.is_rgb {
        state.jpeg_color_space = J_COLOR_SPACE::JCS_RGB;
    }
    // SAFETY: the header has been read.
    unsafe { ffi::jpeg_start_decompress(state) };
    let row_len = columns * samples;
    if state.output_width as usize * state.output_components as usize != row_len {
        return Err(damaged("a JPEG strip or tile has colours of an unknown kind"));
    }
    let mut len = 0;
    for row in out.chunks_exact_mut(row_len).take(rows) {
        cancel.check()?;
        // SAFETY: it writes one row of `output_width * output_components` bytes, which is the length of `row`.
        if unsafe { ffi::jpeg_read_scanlines(state, &mut row.as_mut_ptr(), 1) } != 1 {
            break;
        }
        len += row_len;
    }
    Ok(len)
}
