//! The QPACK encoder's dynamic table, against a decoder that gets everything late and out of order.

use std::collections::VecDeque;

use eddy_h3::qpack::{Decoder, Encoder, Field, FieldRef};
use eddy_h3::{Code, Config};
use proptest::collection::vec;
use proptest::prelude::*;

/// Both ends, and what is on its way between them.
struct Pair {
    encoder: Encoder,
    decoder: Decoder,
    inserts: VecDeque<u8>,
    feedback: VecDeque<u8>,
    sections: Vec<(u64, Vec<u8>, Vec<Field>)>,
    next_stream: u64,
}

impl Pair {
    fn new(capacity: u32, blocked: u16) -> Self {
        let mut config = Config::default();
        let mut encoder = Encoder::new(&config);
        encoder.set_peer_limits(capacity.into(), blocked.into());
        (config.qpack_table_capacity, config.qpack_blocked_streams) = (capacity, blocked);
        let (inserts, feedback, sections) = Default::default();
        Self {
            encoder,
            decoder: Decoder::new(&config),
            inserts,
            feedback,
            sections,
            next_stream: 0,
        }
    }

    /// Returns the sizes of the section and of the instructions.
    fn send(&mut self, fields: &[Field]) -> (usize, usize) {
        let (mut section, mut inserts) = (Vec::new(), Vec::new());
        self.encoder.encode(self.next_stream, borrowed(fields), u64::MAX, &mut section).unwrap();
        self.encoder.take_instructions(&mut inserts);
        let sizes = (section.len(), inserts.len());
        self.inserts.extend(inserts);
        self.sections.push((self.next_stream, section, fields.to_vec()));
        self.next_stream += 4;
        sizes
    }

    fn deliver_inserts(&mut self, most: usize) {
        let bytes: Vec<_> = self.inserts.drain(..most.min(self.inserts.len())).collect();
        self.decoder.read_encoder_stream(&bytes).unwrap();
    }

    fn deliver_section(&mut self, index: usize) {
        let (stream, section, fields) = &self.sections[index];
        if let Some(decoded) = self.decoder.decode(*stream, section).unwrap() {
            assert_eq!(&decoded, fields);
            self.sections.remove(index);
        }
    }

    fn deliver_feedback(&mut self, most: usize) {
        let mut new = Vec::new();
        self.decoder.take_instructions(&mut new);
        self.feedback.extend(new);
        let bytes: Vec<_> = self.feedback.drain(..most.min(self.feedback.len())).collect();
        self.encoder.read_decoder_stream(&bytes).unwrap();
    }

    fn settle(&mut self) {
        self.deliver_inserts(usize::MAX);
        (0..self.sections.len()).rev().for_each(|index| self.deliver_section(index));
        assert!(self.sections.is_empty(), "a section is blocked for good");
        self.deliver_feedback(usize::MAX);
    }
}

fn borrowed(fields: &[Field]) -> impl Iterator<Item = FieldRef<'_>> {
    fields.iter().map(|f| FieldRef { name: &f.name, value: &f.value, sensitive: f.sensitive })
}

fn field(name: &str, value: impl ToString) -> Field {
    Field { name: name.to_owned().into(), value: value.to_string().into(), sensitive: false }
}

#[test]
fn a_steady_field_stays_in_a_table_that_keeps_turning_over() {
    for blocked in [0, 100] {
        let mut pair = Pair::new(4096, blocked);
        let mut sizes = Vec::new();
        for round in 0..2000 {
            // Several sections are in flight at any time, and the date changes with every fourth.
            sizes
                .push(pair.send(&[field("user-agent", "x".repeat(500)), field("date", round / 4)]));
            if round % 3 == 0 {
                pair.settle();
            }
        }
        assert!(sizes[10..].iter().all(|(section, inserts)| section + inserts < 20), "{sizes:?}");
    }
}

#[test]
fn values_that_never_repeat_do_not_enter_the_table() {
    let mut pair = Pair::new(4096, 100);
    let inserted = (0..200).filter(|id| pair.send(&[field("x-request-id", id)]).1 > 0);
    assert_eq!(inserted.count(), 1);
}

#[test]
fn secrets_do_not_enter_the_table() {
    let marked = Field { sensitive: true, ..field("x-key", "0123456789abcdef0123456789") };
    let mut pair = Pair::new(4096, 100);
    for _ in 0..3 {
        let fields = [field("authorization", "Basic YTpi"), field("cookie", "a=1"), marked.clone()];
        assert_eq!(pair.send(&fields).1, 0);
    }
    pair.settle();
}

#[test]
fn a_decoder_that_acknowledges_no_section_is_sent_literals() {
    let (mut pair, fields) = (Pair::new(4096, 0), [field("x-name", "a long enough value")]);
    let literal = pair.send(&fields).0;
    pair.settle();
    let sizes: Vec<_> = (0..1000).map(|_| pair.send(&fields).0).collect();
    assert_eq!((sizes[0], sizes[999]), (3, literal));
    pair.settle();
    assert_eq!(pair.send(&fields).0, 3);
}

#[test]
fn a_section_that_is_too_large_is_not_waited_for() {
    let mut pair = Pair::new(4096, 100);
    let fields = [field("a", "b"), field("c", "d")];
    let error = pair.encoder.encode(0, borrowed(&fields), 67, &mut Vec::new()).unwrap_err();
    assert!(error.is_fields_too_large());
    let error = pair.encoder.read_decoder_stream(&[0x80]).unwrap_err();
    assert_eq!(error.code, Code::QPACK_DECODER_STREAM_ERROR);
}

#[derive(Clone, Debug)]
enum Step {
    Send(Vec<Field>),
    Inserts(usize),
    Section(usize),
    Cancel(usize),
    Feedback(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let field =
        ("age|:path|x-[a-d]", "0|/|[a-c]|x{40}|.{0,30}", prop::bool::weighted(0.1)).prop_map(
            |(name, value, sensitive)| Field { name: name.into(), value: value.into(), sensitive },
        );
    prop_oneof![
        3 => vec(field, 0..6).prop_map(Step::Send),
        2 => (0..200usize).prop_map(Step::Inserts),
        4 => any::<usize>().prop_map(Step::Section),
        1 => any::<usize>().prop_map(Step::Cancel),
        2 => (0..8usize).prop_map(Step::Feedback),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn every_section_decodes_in_any_order_within_the_limits(
        capacity in prop::sample::select(vec![0, 31, 70, 128, 300, 4096, 1 << 20]),
        blocked in 0..4u16,
        steps in vec(step(), 0..200),
    ) {
        let mut pair = Pair::new(capacity, blocked);
        for step in steps {
            let waiting = pair.sections.len();
            match step {
                Step::Send(fields) => _ = pair.send(&fields),
                Step::Inserts(most) => pair.deliver_inserts(most),
                Step::Feedback(most) => pair.deliver_feedback(most),
                _ if waiting == 0 => {}
                Step::Section(index) => pair.deliver_section(index % waiting),
                Step::Cancel(index) => pair.decoder.cancel(pair.sections.remove(index % waiting).0)?,
            }
        }
        pair.settle();
    }
}
