//! The file that programs are recorded in: whole, cut, damaged and foreign.

use gmp_core::steplog::{
    Action, Actor, Call, Checkpoints, Entry, FORMAT_VERSION, MAGIC, ReadError, Reader, Step, Writer,
};

/// Every kind of entry and action, with the extremes of each field.
#[rustfmt::skip]
fn every_kind() -> Vec<Entry> {
    let (object, goroutine) = (u64::MAX, 7);
    let actions = [
        Action::Compute,
        Action::Spawn { child: 2, site: u32::MAX, group: 3, priority: i32::MIN, deadline: Some(0) },
        Action::Spawn { child: 3, site: 0, group: 0, priority: i32::MAX, deadline: None },
        Action::Join { goroutine },
        Action::Exit,
        Action::Yield,
        Action::Sleep { time: 128 },
        Action::SleepUntil { due: 127 },
        Action::Network { at_least: 1, at_most: 2 },
        Action::Block { call: Call::Syscall, time: 1 },
        Action::Block { call: Call::Blocking, time: 2 },
        Action::Block { call: Call::Unannounced, time: 3 },
        Action::Create { object },
        Action::Lock { object, shared: true },
        Action::Unlock { object, shared: false },
        Action::Send { object, capacity: Some(u32::MAX) },
        Action::Send { object, capacity: Some(0) },
        Action::Send { object, capacity: None },
        Action::Receive { object },
        Action::Acquire { object, permits: 2, total: 5 },
        Action::Release { object, permits: 3 },
        Action::Signal { object },
        Action::Await { object },
        Action::Wake { goroutine },
        Action::Park,
        Action::SetGroup { group: 3 },
        Action::SetPriority { priority: -1 },
    ];
    let steps = actions.into_iter().enumerate().map(|(n, action)| {
        let actor = [Actor::Goroutine(u64::MAX), Actor::Thread(1)][n % 2];
        let mut step = Step::new(actor, [5, u64::MAX, 0, 1 << 63][n % 4], n as u64, action);
        step.checkpoints = [Checkpoints::Unknown, Checkpoints::Seen, Checkpoints::Absent][n % 3];
        Entry::Step(step)
    });
    let others = [
        Entry::Runtime { procs: 1, policy: "go".into() },
        Entry::Site { id: 1, name: "src/größe.rs:1:2".into() },
        Entry::Group { id: 3, name: "\"\n".into(), weight: 1, priority: -4, cap: Some(0.25) },
        Entry::Group { id: 4, name: String::new(), weight: 10_000, priority: 0, cap: None },
        Entry::Lost { steps: 9 },
    ];
    others.into_iter().chain(steps).collect()
}

/// In blocks of ten entries.
fn file_of(entries: &[Entry]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new()).unwrap();
    for entries in entries.chunks(10) {
        entries
            .iter()
            .for_each(|entry| writer.write(entry).unwrap());
        writer.flush().unwrap();
    }
    writer.finish(99).unwrap()
}

/// The entries, and whether the file was cut short.
fn read(file: &[u8]) -> Result<(Vec<Entry>, bool), ReadError> {
    let mut reader = Reader::new(file)?;
    let entries = reader.by_ref().collect::<Result<_, _>>()?;
    Ok((entries, reader.was_cut_short()))
}

#[test]
fn what_is_written_is_read_back() {
    let mut entries = every_kind();
    let file = file_of(&entries);
    entries.push(Entry::End { at: 99 });
    assert_eq!(read(&file).unwrap(), (entries, false));
}

#[test]
fn a_long_text_is_cut_between_characters() {
    let site = |name| Entry::Site { id: 0, name };
    let (entries, _) = read(&file_of(&[site("€".repeat(1000))])).unwrap();
    assert_eq!(entries[0], site("€".repeat(341)));
}

#[test]
fn a_file_opens_up_to_any_cut_and_says_so() {
    let entries = every_kind();
    let file = file_of(&entries);
    let mut most = 0;
    for length in 12..file.len() {
        let (found, was_cut_short) = read(&file[..length]).unwrap();
        assert!(was_cut_short && entries.starts_with(&found), "at {length}");
        assert!((most..=most + 1).contains(&found.len()), "at {length}");
        most = found.len();
    }
    assert_eq!(most, entries.len());
}

#[test]
fn each_flipped_bit_is_an_error() {
    let file = file_of(&every_kind());
    for bit in 0..file.len() * 8 {
        let mut file = file.clone();
        file[bit / 8] ^= 1 << (bit % 8);
        assert!(read(&file).is_err(), "bit {bit}");
    }
}

#[test]
fn an_error_names_its_cause() {
    let whole = file_of(&every_kind());
    let newer = [&MAGIC[..], &(FORMAT_VERSION + 1).to_le_bytes()].concat();
    let huge = [u32::MAX, 0, 0].map(u32::to_le_bytes).concat();
    for (file, cause) in [
        (&b""[..], "is empty"),
        (b"{", "not a recording"),
        (br#"{"traceEvents": []}"#, "not a recording"),
        (&whole[..10], "within its header"),
        (&newer, "takes a newer gmp"),
        (
            &[&whole[..12], &huge].concat(),
            "byte 12: a block has a wrong length",
        ),
        (&whole.repeat(2), "more after its end"),
    ] {
        let error = read(file).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

/// No checksum guards a block that was cut, so these bytes reach the decoder.
#[test]
fn random_bytes_make_entries_or_an_error() {
    let mut random = fastrand::Rng::with_seed(1);
    let head = [1000, !1000, 0_u32].map(u32::to_le_bytes).concat();
    let head = [&file_of(&[])[..12], &head].concat();
    let (mut opened, mut refused) = (0, 0);
    for _ in 0..20_000 {
        let (length, highest) = (random.usize(..40), random.u8(..));
        let bytes = (0..length).map(|_| random.u8(..=highest));
        match read(&Vec::from_iter(head.iter().copied().chain(bytes))) {
            Ok((entries, _)) => opened += usize::from(!entries.is_empty()),
            Err(ReadError::Damaged { .. }) => refused += 1,
            Err(error) => panic!("{error}"),
        }
    }
    assert!(opened > 100 && refused > 100, "{opened}, {refused}");
}
