//! The rules for an array's name.

use arrayd_mounts::MAX_NAME;
use arrayd_tensor::{Result, bail};

/// Refuses anything but `/`-separated segments of text that could also serve as a relative path.
pub fn check_name(name: &str) -> Result<()> {
    if name.len() > MAX_NAME {
        bail!(InvalidArgument, "an array's name can have at most {MAX_NAME} bytes, not {}", name.len());
    }
    let fault = if name.is_empty() {
        "it is empty"
    } else if name.contains(char::is_control) {
        "it has a control character"
    } else if name.split('/').any(str::is_empty) {
        "it has an empty segment"
    } else if name.split('/').any(|segment| matches!(segment, "." | "..")) {
        "it has \".\" or \"..\" as a segment"
    } else {
        return Ok(());
    };
    bail!(InvalidArgument, "invalid array name, since {fault}: {name:?}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_paths_that_lead_nowhere_else() {
        for good in ["a", "runs/2024/α β.npy", "...", "a/.b", &"x".repeat(1024)] {
            assert_eq!(check_name(good), Ok(()));
        }
        for bad in ["", "/a", "a/", "a//b", ".", "a/../b", "a\nb", "a\0", "\u{85}", &"é".repeat(513)] {
            assert!(check_name(bad).is_err(), "{bad:?}");
        }
    }
}
