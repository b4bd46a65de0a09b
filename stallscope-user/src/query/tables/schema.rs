//! The tables and their columns.

#[derive(Clone, Copy)]
pub enum Kind {
    Time,
    Integer,
    Number,
    Text,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    UnixMicroseconds(i64),
    Integer(i64),
    Number(f64),
    Text(String),
}

pub struct Table {
    pub name: &'static str,
    pub columns: &'static [(&'static str, Kind)],
}

pub struct Row {
    /// An index into `TABLES`.
    pub table: usize,
    pub values: Vec<Value>,
}

/// What every row begins with.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub host: &'a str,
    pub start_unix_ns: u64,
    pub length_ns: u64,
}

trait Column {
    const KIND: Kind;
    fn value(self) -> Value;
}

macro_rules! columns {
    ($($type:ty => $kind:ident($convert:expr),)*) => {$(
        impl Column for $type {
            const KIND: Kind = Kind::$kind;
            fn value(self) -> Value {
                Value::$kind($convert(self))
            }
        }
    )*};
}

columns! {
    u32 => Integer(i64::from),
    u64 => Integer(|count| i64::try_from(count).unwrap_or(i64::MAX)),
    f64 => Number(f64::from),
    String => Text(String::from),
}

impl<T: Column> Column for Option<T> {
    const KIND: Kind = T::KIND;
    fn value(self) -> Value {
        self.map_or(Value::Null, T::value)
    }
}

/// Declares a struct for each table's rows, and `TABLES`.
macro_rules! tables {
    ($($name:literal: $row:ident { $($column:ident: $type:ty,)* })*) => {
        enum Index { $($row,)* }

        pub const TABLES: &[Table] = &[$(Table {
            name: $name,
            columns: &[
                ("host", Kind::Text),
                ("time", Kind::Time),
                ("duration_s", Kind::Number),
                $((stringify!($column), <$type>::KIND),)*
            ],
        },)*];

        $(
            pub struct $row { $(pub $column: $type,)* }

            impl $row {
                pub fn within(self, span: Span) -> Row {
                    let values = vec![
                        Value::Text(span.host.to_owned()),
                        Value::UnixMicroseconds((span.start_unix_ns / 1000) as i64),
                        Value::Number(span.length_ns as f64 / 1e9),
                        $(self.$column.value(),)*
                    ];
                    Row { table: Index::$row as usize, values }
                }
            }
        )*
    };
}

// Programs are written against these, so a column is only ever added, and at the end.
tables! {
    "steps": Steps {
        job: String,
        steps_per_s: Option<f64>,
        step_p50_us: Option<u64>,
        step_p99_us: Option<u64>,
        step_max_us: Option<u64>,
        input: Option<f64>,
        checkpoint: Option<f64>,
        copy: Option<f64>,
        collective: Option<f64>,
        gpu: Option<f64>,
        host_work: Option<f64>,
        cause: String,
        gpu_idle: Option<f64>,
        data_stall: Option<f64>,
        storage_stall: Option<f64>,
        network_stall: Option<f64>,
        unexplained: Option<f64>,
    }
    "stalls": Stall {
        job: String,
        cause: String,
        gpu: Option<u32>,
        pid: Option<u32>,
        gpu_idle: f64,
        storage_stall: f64,
        network_stall: f64,
    }
    "latency_buckets": LatencyBucket {
        pid: Option<u32>,
        comm: String,
        kind: String,
        target: String,
        op: String,
        low_ns: u64,
        high_ns: u64,
        count: u64,
    }
    "devices": DeviceLoad {
        device: String,
        op: String,
        requests: u64,
        ios: u64,
        bytes: u64,
        errors: u64,
        p50_us: Option<u64>,
        p99_us: Option<u64>,
        max_us: Option<u64>,
        queue_depth: f64,
        busy: Option<f64>,
    }
    "gpu_samples": GpuReading {
        gpu: u32,
        signal: String,
        value: f64,
    }
    "code": CodeLine {
        job: String,
        role: String,
        function: String,
        file: String,
        line: u32,
        state: String,
        share: f64,
        samples: u64,
    }
}
