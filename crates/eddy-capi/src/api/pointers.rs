//! Turns C's pointers into references, and NULL into an error.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use crate::status::{Error, Result, Status};

pub(super) fn required<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| Error::new(Status::EddyErrNull, "a pointer is NULL"))
}

/// Sets an output to what `make` gives. That is not called if the output is NULL.
pub(super) fn set<T>(
    output: Option<&mut MaybeUninit<T>>,
    make: impl FnOnce() -> Result<T>,
) -> Result {
    required(output)?.write(make()?);
    Ok(())
}

fn check<T>(start: *const T, len: usize) -> Result {
    required((!start.is_null()).then_some(()))?;
    let fits = len <= isize::MAX as usize / size_of::<T>();
    fits.then_some(()).ok_or_else(|| Error::invalid("a length exceeds the address space"))
}

/// # Safety
///
/// `start` is NULL, or points to `len` values that nothing changes during `'a`.
pub(super) unsafe fn slice<'a, T>(start: *const T, len: usize) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    check(start, len)?;
    // SAFETY: it is not NULL, the length is possible, and the caller vouches for the rest.
    Ok(unsafe { std::slice::from_raw_parts(start, len) })
}

/// # Safety
///
/// `start` is NULL, or points to `len` bytes that nothing else uses during `'a`.
pub(super) unsafe fn bytes_mut<'a>(start: *mut u8, len: usize) -> Result<&'a mut [u8]> {
    if len == 0 {
        return Ok(&mut []);
    }
    check(start, len)?;
    // SAFETY: as in `slice`.
    Ok(unsafe { std::slice::from_raw_parts_mut(start, len) })
}

/// # Safety
///
/// `text` is NULL, or a NUL-terminated string that nothing changes during `'a`.
pub(super) unsafe fn c_bytes<'a>(text: *const c_char) -> Result<&'a [u8]> {
    check(text, 0)?;
    // SAFETY: it is not NULL, and the caller vouches for the rest.
    Ok(unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// # Safety
///
/// As for [`c_bytes`].
pub(super) unsafe fn text<'a>(text: *const c_char) -> Result<&'a str> {
    // SAFETY: the conditions are the same.
    str::from_utf8(unsafe { c_bytes(text) }?).map_err(|_| Error::invalid("a string is not UTF-8"))
}
