//! QPACK alone: the RFC's examples, the limits, and other encoders' output.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::{env, fs};

use bytes::Buf;
use eddy_h3::qpack::{Decoder, Encoder, Field, FieldRef};
use eddy_h3::{Code, Config};
use proptest::collection::vec;
use proptest::prelude::*;

fn decoder(capacity: u32, blocked: u16) -> Decoder {
    let mut config = Config::default();
    (config.qpack_table_capacity, config.qpack_blocked_streams) = (capacity, blocked);
    Decoder::new(&config)
}

/// A line for each field, with a tab between name and value.
fn text(fields: &[Field]) -> String {
    let show = |bytes| str::from_utf8(bytes).unwrap();
    fields
        .iter()
        .map(|f| format!("{}\t{}", show(&f.name), show(&f.value)))
        .collect::<Vec<_>>()
        .join("\n")
}

fn instructions(decoder: &mut Decoder) -> Vec<u8> {
    let mut out = Vec::new();
    decoder.take_instructions(&mut out);
    assert!(!decoder.has_instructions());
    out
}

#[test]
fn examples_of_rfc_9204_appendix_b() {
    let mut decoder = decoder(220, 1);
    let fields = decoder.decode(0, b"\0\0\x51\x0b/index.html").unwrap().unwrap();
    assert_eq!(text(&fields), ":path\t/index.html");

    decoder
        .read_encoder_stream(b"\x3f\xbd\x01\xc0\x0fwww.example.com\xc1\x0c/sample/path")
        .unwrap();
    let fields = decoder.decode(4, b"\x03\x81\x10\x11").unwrap().unwrap();
    assert_eq!(text(&fields), ":authority\twww.example.com\n:path\t/sample/path");
    assert_eq!(instructions(&mut decoder), [0x84]);

    decoder.read_encoder_stream(b"\x4acustom-key\x0ccustom-value").unwrap();
    assert_eq!(instructions(&mut decoder), [0x01]);

    assert_eq!(decoder.decode(8, b"\x05\x00\x80\xc1\x81"), Ok(None));
    decoder.cancel(8).unwrap();
    assert_eq!(instructions(&mut decoder), [0x48]);

    decoder.read_encoder_stream(b"\x02\x81\x0dcustom-value2").unwrap();
    assert_eq!(decoder.poll_unblocked(), None);
    let fields = decoder.decode(12, b"\x06\x00\x80\x81").unwrap().unwrap();
    assert_eq!(text(&fields), "custom-key\tcustom-value2\n:authority\twww.example.com");
    let evicted = decoder.decode(16, b"\x06\x00\x84").unwrap_err();
    assert_eq!(evicted.code, Code::QPACK_DECOMPRESSION_FAILED);
}

#[test]
fn blocked_streams_are_limited() {
    let mut decoder = decoder(4096, 2);
    for stream in [0, 4, 4] {
        assert_eq!(decoder.decode(stream, &[2, 0, 0x80]), Ok(None));
    }
    let error = decoder.decode(8, &[2, 0, 0x80]).unwrap_err();
    assert_eq!(error.code, Code::QPACK_DECOMPRESSION_FAILED);
}

#[test]
fn a_section_that_expands_is_stopped_at_the_limit() {
    let mut decoder = decoder(4096, 0);
    let insert = [&b"\x3f\xe1\x1f\xc0\x7f\xa1\x1e"[..], &[b'x'; 4000]].concat();
    decoder.read_encoder_stream(&insert).unwrap();
    // The bad index at the end shows that decoding does not get that far.
    let section = |references| [&[2, 0][..], &vec![0x80; references], &[0xff, 36]].concat();
    assert!(decoder.decode(0, &section(17)).unwrap_err().is_fields_too_large());
    assert_eq!(decoder.decode(4, &section(16)).unwrap_err().code, Code::QPACK_DECOMPRESSION_FAILED);
}

#[test]
fn unsent_instructions_are_limited() {
    let mut decoder = decoder(4096, 0);
    let error = (0..100_000).find_map(|stream| decoder.cancel(4 * stream).err()).unwrap();
    assert_eq!((error.code, error.closes_connection), (Code::H3_EXCESSIVE_LOAD, true));
}

#[test]
fn every_static_entry_is_encoded_as_its_index() {
    for index in 0..99u8 {
        let line = if index < 63 { vec![0xc0 | index] } else { vec![0xff, index - 63] };
        let section = [vec![0, 0], line].concat();
        assert_eq!(encode(&decoder(0, 0).decode(0, &section).unwrap().unwrap()), section);
    }
}

fn encode(fields: &[Field]) -> Vec<u8> {
    let fields =
        fields.iter().map(|f| FieldRef { name: &f.name, value: &f.value, sensitive: f.sensitive });
    let mut section = Vec::new();
    Encoder::new(&Config::default()).encode(0, fields, u64::MAX, &mut section).unwrap();
    section
}

proptest! {
    #[test]
    fn fields_round_trip(fields in vec(("age|vary|:path|.{0,20}", "0|/|origin|.{0,200}", any::<bool>()), 0..10)) {
        let fields: Vec<_> = fields
            .into_iter()
            .map(|(name, value, sensitive)| Field { name: name.into(), value: value.into(), sensitive })
            .collect();
        prop_assert_eq!(decoder(0, 0).decode(0, &encode(&fields)), Ok(Some(fields)));
    }

    #[test]
    fn noise_never_decodes_beyond_the_limit(count in 0..10u8, lines in vec(any::<u8>(), 0..8)) {
        let mut config = Config::default();
        (config.qpack_table_capacity, config.max_field_section_size) = (128, 100);
        let mut decoder = Decoder::new(&config);
        decoder.read_encoder_stream(b"\x3f\x61\xc0\x01a\x00\x00\x00\x00")?;
        if let Ok(Some(fields)) = decoder.decode(0, &[&[count][..], &lines].concat()) {
            prop_assert!(fields.iter().map(|f| f.name.len() + f.value.len() + 32).sum::<usize>() <= 100);
        }
    }
}

/// Decodes a file in the QPACK offline interop format: records of stream ID, length and data.
fn decode_records(mut records: &[u8], capacity: u32, blocked: u16) -> Vec<String> {
    let mut decoder = decoder(capacity, blocked);
    if let Some(rest) = capacity.checked_sub(31) {
        // Many files take the capacity as set.
        decoder.read_encoder_stream(&[0x3f, rest as u8 | 0x80, (rest >> 7) as u8]).unwrap();
    }
    let (mut sections, mut lists) = (HashMap::new(), BTreeMap::new());
    while !records.is_empty() {
        let (stream, length) = (records.get_u64(), records.get_u32());
        let data = records.copy_to_bytes(length as usize);
        let ready: Vec<u64> = if stream == 0 {
            decoder.read_encoder_stream(&data).unwrap();
            std::iter::from_fn(|| decoder.poll_unblocked()).collect()
        } else {
            sections.insert(stream, data);
            vec![stream]
        };
        for stream in ready {
            if let Some(fields) = decoder.decode(stream, &sections[&stream]).unwrap() {
                lists.insert(stream, text(&fields));
            }
        }
    }
    lists.into_values().collect()
}

fn header_lists(qif: &Path) -> Vec<String> {
    let qif = fs::read_to_string(qif).unwrap();
    let lines: Vec<_> = qif.lines().filter(|line| !line.starts_with('#')).collect();
    lines
        .split(|line| line.is_empty())
        .filter(|list| !list.is_empty())
        .map(|l| l.join("\n"))
        .collect()
}

fn corpus() -> PathBuf {
    env::var_os("EDDY_QPACK_CORPUS").expect("set EDDY_QPACK_CORPUS to the corpus folder").into()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

/// The corpus has `LIST.qif` files, and a folder for each encoder with files named
/// `LIST.out.CAPACITY.BLOCKED.ACK`, as in the qpackers/qifs repository.
#[test]
#[ignore = "needs the folder that EDDY_QPACK_CORPUS names"]
fn the_corpus_decodes_to_its_header_lists() {
    let corpus = corpus();
    let mut count = 0;
    for file in entries(&corpus).filter(|path| path.is_dir()).flat_map(|path| entries(&path)) {
        println!("{}", file.display());
        let name: Vec<_> = file.file_name().unwrap().to_str().unwrap().split('.').collect();
        let [list, "out", capacity, blocked, _] = name[..] else { panic!("unexpected file name") };
        let records = fs::read(&file).unwrap();
        let decoded = decode_records(&records, capacity.parse().unwrap(), blocked.parse().unwrap());
        assert_eq!(decoded, header_lists(&corpus.join(format!("{list}.qif"))));
        count += 1;
    }
    assert!(count > 0, "the corpus has no encoded files");
    println!("{count} files");
}

/// The bytes of a file in the interop format, without the records' own headers.
fn payload(mut records: &[u8]) -> usize {
    let mut total = 0;
    while !records.is_empty() {
        let (_stream, length) = (records.get_u64(), records.get_u32() as usize);
        records.advance(length);
        total += length;
    }
    total
}

/// Encodes header lists in the interop format, each section before the entries that it needs.
fn encode_records(lists: &[String], acknowledge: bool) -> Vec<u8> {
    let (mut encoder, mut decoder) = (Encoder::new(&Config::default()), decoder(4096, 100));
    encoder.set_peer_limits(4096, 100);
    let mut records = Vec::new();
    for (stream, list) in (1u64..).zip(lists) {
        let fields =
            list.lines().map(|line| line.split_once('\t').unwrap()).map(|(name, value)| FieldRef {
                name: name.as_bytes(),
                value: value.as_bytes(),
                sensitive: false,
            });
        let (mut section, mut inserts) = (Vec::new(), Vec::new());
        encoder.encode(stream, fields, u64::MAX, &mut section).unwrap();
        encoder.take_instructions(&mut inserts);
        if acknowledge {
            decoder.read_encoder_stream(&inserts).unwrap();
            decoder.decode(stream, &section).unwrap();
            encoder.read_decoder_stream(&instructions(&mut decoder)).unwrap();
        }
        for (stream, data) in [(stream, section), (0, inserts)] {
            records.extend(
                [&stream.to_be_bytes()[..], &(data.len() as u32).to_be_bytes(), &data].concat(),
            );
        }
    }
    records
}

#[test]
#[ignore = "needs the folder that EDDY_QPACK_CORPUS names"]
fn the_encoder_is_within_5_percent_of_the_best_in_the_corpus() {
    let corpus = corpus();
    let qifs: Vec<_> =
        entries(&corpus).filter(|path| path.extension() == Some("qif".as_ref())).collect();
    assert!(!qifs.is_empty(), "the corpus has no header lists");
    for (qif, acknowledge) in qifs.iter().flat_map(|qif| [(qif, false), (qif, true)]) {
        let lists = header_lists(qif);
        let records = encode_records(&lists, acknowledge);
        assert_eq!(decode_records(&records, 4096, 100), lists);

        let name = qif.with_extension(format!("out.4096.100.{}", u8::from(acknowledge)));
        let name = name.file_name().unwrap();
        let others = entries(&corpus).filter_map(|encoder| fs::read(encoder.join(name)).ok());
        let (ours, best) = (payload(&records), others.map(|file| payload(&file)).min().unwrap());
        println!("{}: {ours} bytes, and the best other {best}", name.display());
        assert!(ours * 100 <= best * 105);
    }
}
