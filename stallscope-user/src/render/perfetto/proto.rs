//! The few fields of Perfetto's trace format that the export needs, by their numbers there.

use prost::Message;

#[derive(Message)]
struct Trace {
    #[prost(message, repeated, tag = "1")]
    packets: Vec<Packet>,
}

#[derive(Message)]
pub struct Packet {
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub sequence: u32,
    #[prost(message, optional, tag = "11")]
    pub event: Option<TrackEvent>,
    #[prost(message, optional, tag = "60")]
    pub descriptor: Option<Descriptor>,
}

impl Packet {
    /// Traces that follow each other in a file are one trace.
    pub fn in_a_trace(self) -> Vec<u8> {
        Trace { packets: vec![Self { sequence: 1, ..self }] }.encode_to_vec()
    }
}

#[derive(Message)]
pub struct Descriptor {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(uint64, optional, tag = "5")]
    pub parent: Option<u64>,
    #[prost(message, optional, tag = "8")]
    pub counter: Option<Counter>,
}

#[derive(Message)]
pub struct Counter {}

pub enum EventKind {
    Begin = 1,
    End = 2,
    Instant = 3,
    Counter = 4,
}

#[derive(Message)]
pub struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    pub annotations: Vec<Annotation>,
    #[prost(int32, tag = "9")]
    pub kind: i32,
    #[prost(uint64, tag = "11")]
    pub track: u64,
    #[prost(string, optional, tag = "23")]
    pub name: Option<String>,
    #[prost(double, optional, tag = "44")]
    pub value: Option<f64>,
}

impl TrackEvent {
    pub fn new(kind: EventKind, track: u64) -> Self {
        Self { kind: kind as i32, track, ..Self::default() }
    }
}

#[derive(Message)]
pub struct Annotation {
    #[prost(uint64, optional, tag = "3")]
    uint_value: Option<u64>,
    #[prost(string, optional, tag = "6")]
    string_value: Option<String>,
    #[prost(string, tag = "10")]
    name: String,
}

impl Annotation {
    pub fn number(name: &str, number: u64) -> Self {
        Self { name: name.into(), uint_value: Some(number), string_value: None }
    }

    pub fn text(name: &str, text: &str) -> Self {
        Self { name: name.into(), uint_value: None, string_value: Some(text.into()) }
    }
}
