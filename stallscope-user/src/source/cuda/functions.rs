//! The functions that are probed, and where each has its size.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use stallscope_common::{
    CudaCall::{self, *},
    CudaLayout,
    cuda_direction::{BY_LISTS, BY_OPCODE, BY_POINTERS, FIXED},
};
use strum::IntoStaticStr;

/// Functions whose probes come and go together.
#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Family {
    CudaLaunches,
    CudaCopies,
    CudaWaits,
    Nccl,
    Cufile,
}

impl Family {
    pub const ALL: [Self; 5] =
        [Self::CudaLaunches, Self::CudaCopies, Self::CudaWaits, Self::Nccl, Self::Cufile];

    pub fn of(call: CudaCall) -> Self {
        match call {
            Launch => Self::CudaLaunches,
            CopyToGpu | CopyToHost | OtherCopy => Self::CudaCopies,
            Synchronize => Self::CudaWaits,
            Collective | PointToPoint => Self::Nccl,
            FileRead | FileWrite | FileWait => Self::Cufile,
        }
    }

    /// How the name of its library's file begins.
    pub fn library(self) -> &'static str {
        match self {
            Self::Nccl => "libnccl.",
            Self::Cufile => "libcufile.",
            _ => "libcuda.",
        }
    }

    /// PyTorch can have NCCL linked in.
    pub fn may_be_in(self, file_name: &str) -> bool {
        file_name.starts_with(self.library())
            || self == Self::Nccl && file_name.starts_with("libtorch_cuda.")
    }
}

#[derive(Clone, Copy)]
enum Size {
    None,
    Argument(u8),
    /// The argument points to it.
    Behind(u8),
    /// The argument points to items, and another counts them.
    List {
        argument: u8,
        count: u8,
        item_bytes: u8,
        offset: u8,
    },
}

pub struct Function {
    pub name: &'static str,
    pub call: CudaCall,
    size: Size,
    direction: u8,
}

const fn plain(name: &'static str, call: CudaCall) -> Function {
    Function { name, call, size: Size::None, direction: FIXED }
}

const fn sized(name: &'static str, call: CudaCall, size: Size, direction: u8) -> Function {
    Function { name, call, size, direction }
}

const THIRD: Size = Size::Argument(2);
const COPY_LIST: Size = Size::List { argument: 2, count: 3, item_bytes: 8, offset: 0 };
/// Of `CUfileIOVec_t`, and of `CUfileIOParams_t`.
const VECTOR: Size = Size::List { argument: 1, count: 2, item_bytes: 16, offset: 8 };
const BATCH: Size = Size::List { argument: 2, count: 1, item_bytes: 64, offset: 32 };

/// The queries of streams and events are left alone, since jobs call them in tight loops.
const FUNCTIONS: &[Function] = &[
    plain("cuLaunchKernel", Launch),
    plain("cuLaunchKernelEx", Launch),
    plain("cuLaunchCooperativeKernel", Launch),
    plain("cuGraphLaunch", Launch),
    sized("cuMemcpyHtoD_v2", CopyToGpu, THIRD, FIXED),
    sized("cuMemcpyHtoDAsync_v2", CopyToGpu, THIRD, FIXED),
    sized("cuMemcpyDtoH_v2", CopyToHost, THIRD, FIXED),
    sized("cuMemcpyDtoHAsync_v2", CopyToHost, THIRD, FIXED),
    sized("cuMemcpy", OtherCopy, THIRD, BY_POINTERS),
    sized("cuMemcpyAsync", OtherCopy, THIRD, BY_POINTERS),
    sized("cuMemcpyWithAttributesAsync", OtherCopy, THIRD, BY_POINTERS),
    sized("cuMemcpyBatchAsync", OtherCopy, COPY_LIST, BY_LISTS),
    sized("cuMemcpyBatchAsync_v2", OtherCopy, COPY_LIST, BY_LISTS),
    plain("cuStreamSynchronize", Synchronize),
    plain("cuEventSynchronize", Synchronize),
    plain("cuCtxSynchronize", Synchronize),
    plain("cuCtxSynchronize_v2", Synchronize),
    plain("ncclAllReduce", Collective),
    plain("ncclAllGather", Collective),
    plain("ncclReduceScatter", Collective),
    plain("ncclReduce", Collective),
    plain("ncclBroadcast", Collective),
    plain("ncclAlltoAll", Collective),
    plain("ncclSend", PointToPoint),
    plain("ncclRecv", PointToPoint),
    sized("cuFileRead", FileRead, THIRD, FIXED),
    sized("cuFileReadv", FileRead, VECTOR, FIXED),
    sized("cuFileReadAsync", FileRead, Size::Behind(2), FIXED),
    sized("cuFileWrite", FileWrite, THIRD, FIXED),
    sized("cuFileWritev", FileWrite, VECTOR, FIXED),
    sized("cuFileWriteAsync", FileWrite, Size::Behind(2), FIXED),
    sized("cuFileBatchIOSubmit", FileRead, BATCH, BY_OPCODE),
    plain("cuFileBatchIOGetStatus", FileWait),
];

impl Function {
    /// Each has a twin for jobs with a default stream in each thread.
    pub fn named(symbol: &[u8]) -> Option<&'static Self> {
        let twins = [b"_ptsz", b"_ptds"].map(|ending| symbol.strip_suffix(ending));
        let name = twins.into_iter().flatten().next().unwrap_or(symbol);
        FUNCTIONS.iter().find(|function| function.name.as_bytes() == name)
    }

    pub fn family(&self) -> Family {
        Family::of(self.call)
    }

    /// The others only enqueue, so their length says nothing.
    pub fn is_timed(&self) -> bool {
        let enqueues_io = matches!(self.size, Size::Behind(_)) || self.direction == BY_OPCODE;
        self.family() != Family::Nccl && !enqueues_io
    }

    /// A return probe would end the process at the first C++ exception that passes it.
    pub fn may_throw(&self) -> bool {
        self.family() == Family::Cufile
    }

    /// `registers` has the fields that depend on the CPU.
    pub fn layout(&self, pid: u32, registers: CudaLayout) -> CudaLayout {
        let (size_argument, count_argument, item_bytes, size_in_item) = match self.size {
            Size::None => (CudaLayout::NONE, CudaLayout::NONE, 0, 0),
            Size::Argument(argument) => (argument, CudaLayout::NONE, 0, 0),
            Size::Behind(argument) => (argument, CudaLayout::NONE, 8, 0),
            Size::List { argument, count, item_bytes, offset } => {
                (argument, count, item_bytes, offset)
            }
        };
        CudaLayout {
            pid,
            call: self.call as u8,
            direction: self.direction,
            size_argument,
            count_argument,
            item_bytes,
            size_in_item,
            ..registers
        }
    }
}

impl Serialize for Function {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.name.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for &'static Function {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Function::named(name.as_bytes()).ok_or_else(|| de::Error::custom("no such function"))
    }
}
