//! What the budget promises: to buffers, to reservations, and to the requests that it refuses.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use arrayd_memory::Memory;
use arrayd_tensor::{BLOCK_UNIT, Buffer, Code, Watcher, bail, poison};

const MIB: usize = 1 << 20;

#[test]
fn a_buffer_keeps_its_bytes_as_it_grows_and_shrinks() {
    let memory = Memory::new(8 * MIB);
    let bytes: Vec<u8> = (0..3_000_000u32).map(|i| (i % 251) as u8).collect();
    let mut buffer = memory.alloc(0).unwrap();
    bytes.chunks(1000).try_for_each(|piece| buffer.extend_from_slice(piece)).unwrap();
    assert!(buffer[..] == bytes[..]);
    assert!(memory.used() <= bytes.len() + bytes.len() / 8 + BLOCK_UNIT);
    buffer.resize(100).unwrap();
    assert_eq!(buffer[..], bytes[..100]);
    assert_eq!(memory.used(), 100);
}

#[test]
fn fresh_pooled_and_added_bytes_are_poisoned() {
    if std::env::var_os("ARRAYD_POISON").is_none() {
        let mut again = Command::new(std::env::current_exe().unwrap());
        let run = again.arg("are_poisoned").env("ARRAYD_POISON", "1").output().unwrap();
        let report = String::from_utf8_lossy(&run.stdout);
        assert!(report.contains("ok. 1 passed"), "{report}");
        return;
    }
    let memory = Memory::new(8 * MIB);
    let is_poisoned = |bytes: &[u8]| bytes.iter().all(|&byte| byte == poison::BYTE);
    // The second large buffer reuses the block that the first has cleared.
    for len in [100, MIB, MIB] {
        let mut buffer = memory.alloc(len).unwrap();
        assert!(is_poisoned(&buffer));
        buffer.fill(0);
        buffer.resize(len - 7).and_then(|()| buffer.resize(len)).unwrap();
        assert!(buffer[len - 8] == 0 && is_poisoned(&buffer[len - 7..]));
    }
}

#[test]
fn a_growing_buffer_borrows_an_idle_block_and_keeps_only_what_it_needs() {
    let memory = Memory::new(1 << 30);
    let address = memory.alloc(32 * MIB).unwrap().as_ptr();
    let mut buffer = memory.alloc(0).unwrap();
    (0..3).try_for_each(|piece| buffer.extend_from_slice(&vec![piece; MIB])).unwrap();
    assert_eq!(buffer.as_ptr(), address);
    let frozen = buffer.freeze();
    assert!(frozen.iter().enumerate().all(|(at, &byte)| usize::from(byte) == at >> 20));
    assert_eq!(memory.used(), 3 * MIB);
    assert_eq!(memory.alloc(32 * MIB).unwrap().as_ptr(), address);
}

#[test]
fn pooled_blocks_are_reused_and_give_way_to_other_charges() {
    let memory = Memory::new(4 * MIB);
    // A new mapping may have an old one's address, but not its bytes.
    let is_reused = |len| memory.alloc(len).unwrap()[0] == 1;
    memory.alloc(3 * MIB).unwrap()[0] = 1;
    assert_eq!(is_reused(3 * MIB - 100), !poison::is_on());
    let all = memory.charge(4 * MIB).unwrap();
    assert_eq!(memory.used(), all.bytes());
    drop(all);
    assert!(!is_reused(3 * MIB));
}

#[test]
fn a_buffer_costs_its_footprint_whatever_the_pool_holds() {
    let request = Memory::new(64 * MIB).for_request(0);
    for len in [8 * MIB, 8 * MIB - 1, 15 * MIB / 2, MIB + 1, MIB, BLOCK_UNIT, BLOCK_UNIT - 1, 1, 0] {
        let mut buffer = request.alloc(len).unwrap();
        buffer.fill(1);
        assert_eq!((request.held(), request.used()), (Memory::footprint(len), Memory::footprint(len)));
        assert!((len..len + BLOCK_UNIT).contains(&Memory::footprint(len)));
    }
    assert_eq!((request.held(), request.peak()), (0, 8 * MIB));
}

#[test]
fn a_refusal_says_whether_waiting_can_help() {
    let memory = Memory::new(64 * MIB);
    let request = memory.for_request(0);
    let code = |bytes| request.charge(bytes).unwrap_err().code();
    let _own = request.charge(8 * MIB).unwrap();
    assert_eq!(code(57 * MIB), Code::TooLarge);

    let other = memory.for_request(0).charge(32 * MIB).unwrap();
    assert_eq!(code(30 * MIB), Code::Unavailable);
    assert_eq!((request.take_shortfall(), request.take_shortfall()), (Some(38 * MIB), None));
    memory.set_stored(other.bytes());
    assert_eq!((code(30 * MIB), memory.capacity()), (Code::TooLarge, 32 * MIB));

    // What an idle server holds is no reason to come back.
    let _connection = memory.charge(MIB / 2).unwrap();
    assert_eq!(code(24 * MIB), Code::TooLarge);
    assert_eq!(request.for_request(MIB).charge(24 * MIB).unwrap_err().code(), Code::TooLarge);
}

#[test]
fn only_a_small_request_may_overdraw_a_full_budget() {
    let memory = Memory::new(256 * MIB);
    let _all = memory.charge(256 * MIB).unwrap();
    assert_eq!(memory.for_request(2 * MIB).charge(1).unwrap_err().code(), Code::Unavailable);
    let small: Vec<_> = (0..9).filter_map(|_| memory.for_request(0).charge(MIB).ok()).collect();
    assert_eq!(small.len(), 4);
}

#[test]
fn a_charge_past_a_reservation_takes_only_what_is_unreserved() {
    let memory = Memory::new(64 * MIB);
    let (first, second) = (memory.for_request(0), memory.for_request(0));
    assert!(first.try_reserve(30 * MIB, 0) && second.try_reserve(30 * MIB, 0));
    assert!(!first.try_reserve(35 * MIB, 0) && !first.try_reserve(32 * MIB, 3 * MIB));
    assert_eq!(first.charge(35 * MIB).unwrap_err().code(), Code::Unavailable);
    let charge = first.charge(34 * MIB).unwrap();
    assert_eq!([&memory, &first, &second].map(|handle| handle.available()), [0, 0, 30 * MIB]);
    assert!(first.try_reserve(0, 0));
    assert_eq!(memory.available(), 0);
    drop((charge, second));
    assert_eq!(memory.available(), 64 * MIB);
}

#[test]
fn a_charge_within_a_reservation_never_fails_whatever_other_threads_do() {
    let memory = Memory::new(32 * MIB);
    let request = memory.for_request(0);
    assert!(request.try_reserve(16 * MIB, 0));
    let len = |turn: usize| turn * 7919 * 131 % (4 * MIB);
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let (memory, request) = (&memory, &request);
            scope.spawn(move || (0..2000).for_each(|turn| drop(request.alloc(len(turn + thread)).unwrap())));
            scope.spawn(move || {
                for turn in 0..2000 {
                    let rival = memory.for_request(0);
                    rival.try_reserve(3 * len(turn), 0);
                    let _held = (rival.alloc(len(turn + thread)), rival.charge(rival.available()));
                }
            });
        }
    });
    assert_eq!((memory.used(), memory.available()), (0, 16 * MIB));
}

#[test]
fn only_the_sole_handle_on_resident_bytes_can_be_written_again() {
    let request = Memory::new(MIB).for_request(0);
    let buffer = request.copy(&[1, 2, 3]).unwrap().freeze();
    buffer.device_copy::<AtomicUsize>().store(1, SeqCst);
    let (other, weak) = (buffer.clone(), buffer.downgrade());
    let buffer = buffer.into_mut().unwrap_err();
    drop(other);
    let bytes = buffer.into_mut().unwrap();
    assert_eq!((&bytes[..], request.held(), weak.is_alive()), (&[1, 2, 3][..], 3, false));
    assert_eq!(bytes.freeze().device_copy::<AtomicUsize>().load(SeqCst), 0);
    assert!(Buffer::deferred(3, &request, |_| Ok(())).into_mut().is_err());
}

#[test]
fn a_watcher_hears_of_the_last_reader_even_if_two_leave_at_once() {
    struct Count(AtomicUsize);
    impl Watcher for Count {
        fn on_last_handle(&self, _: usize) {
            self.0.fetch_add(1, SeqCst);
        }
    }
    let count = Arc::new(Count(0.into()));
    let buffer = Memory::new(MIB).alloc(1).unwrap().freeze();
    buffer.watch(Arc::<Count>::downgrade(&count));
    for _ in 0..500 {
        let readers = [buffer.clone(), buffer.clone()];
        drop(buffer.clone());
        assert_eq!(count.0.load(SeqCst), 0);
        std::thread::scope(|scope| readers.into_iter().for_each(|reader| _ = scope.spawn(|| drop(reader))));
        assert!(count.0.swap(0, SeqCst) > 0);
    }
}

#[test]
fn a_secured_buffer_outlives_its_source_and_a_full_budget() {
    let memory = Memory::new(4);
    let buffer = Buffer::deferred(3, &memory, |_| bail!(Unavailable, "gone"));
    assert_eq!((buffer.fetch().unwrap_err().code(), memory.used()), (Code::Unavailable, 0));
    let sevens = |out: &mut [u8]| {
        out.fill(7);
        Ok(())
    };
    buffer.secure(true, sevens).unwrap();
    let _rest = memory.charge(1).unwrap();
    assert_eq!(buffer.resident(), None);
    buffer.fetch().unwrap();
    assert_eq!(buffer[..], [7, 7, 7]);
}
