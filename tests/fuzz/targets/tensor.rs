//! Any bytes are refused or read as a valid tensor, the same wherever they are cut, and leak no memory.

#![no_main]

use arrayd_formats::Decoder;
use arrayd_memory::Memory;
use arrayd_tensor::{Code, DType};

type Contents = (DType, Vec<usize>, Vec<u8>);

fn decode(bytes: &[u8], piece_len: usize, size_hint: Option<usize>, memory: &Memory) -> Option<Contents> {
    let mut decoder = Decoder::new(memory, size_hint);
    let pushed = bytes.chunks(piece_len).try_for_each(|piece| decoder.push(piece));
    let decoded = pushed.and_then(|()| decoder.finish());
    let tensor = decoded.inspect_err(|error| assert_ne!(error.code(), Code::Internal, "{error}")).ok()?;
    Some((tensor.dtype(), tensor.shape().to_vec(), tensor.elements().flatten().copied().collect()))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let memory = Memory::new(4 << 20);
    let whole = decode(bytes, usize::MAX, Some(bytes.len()), &memory);
    assert_eq!(whole, decode(bytes, 1 + bytes.len() % 61, None, &memory));
    if let Some((DType::Bool, _, elements)) = whole {
        assert!(elements.iter().all(|&byte| byte < 2));
    }
    assert_eq!(memory.used(), 0);
});
