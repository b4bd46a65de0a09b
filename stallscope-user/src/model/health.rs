//! The node's and the fabric's own signals.

use serde::{Deserialize, Serialize};
use stallscope_common::DeviceId;

/// What a counter gained over a time range, or what a gauge read at its end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub signal: Signal,
    pub start_ns: u64,
    pub end_ns: u64,
    pub value: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    // Counters.
    /// For the mean CPU.
    InterruptNs,
    SoftirqNs,
    /// For all CPUs together.
    IdleCpuNs,
    /// Time in which some task, or every task that could run, waited for I/O.
    SomeIoPressureNs,
    FullIoPressureNs,
    TcpSegments,
    TcpRetransmits,
    /// Of a network interface, or an RDMA port such as `mlx5_0/1`.
    Link(String, LinkSignal),
    /// A port's counter, under the driver's name for it.
    RdmaCounter(String, String),

    // Gauges.
    RoundTripUs(DeviceId),
    MinRoundTripUs(DeviceId),
    TemperatureMillikelvin(DeviceId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkSignal {
    RxBytes,
    TxBytes,
    Drops,
    Errors,
    /// A gauge.
    MegabitsPerSecond,
}
