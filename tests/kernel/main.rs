//! The real binary on the running kernel, held against fio and /proc/diskstats.

mod accuracy;
mod agent;
mod attribution;
mod cluster;
mod command;
mod comparing;
mod deploy;
mod doctor;
mod errors;
mod exports;
mod gpus;
mod identity;
mod indirect;
mod kubernetes;
mod live_view;
mod output;
mod pytorch;
mod reading;
mod recording;
mod safety;
mod selection;
mod serving;
mod sources;
mod waits;
mod writeback;
