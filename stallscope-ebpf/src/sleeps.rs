//! Tells what a thread goes to sleep for.
//!
//! Neither its state nor `in_iowait` says: FUSE and libaio sleep like an idle pipe, and io_uring
//! claims I/O for anything. So this goes by the call and by the file, whatever the filesystem.

use stallscope_common::{
    Access, Call, State, ThreadCells, Wait, WaitCells,
    wait_flags::{FOR_PEER, UNDECIDED},
};

use crate::{
    hash::mix,
    kernel::{File, Inode, Pointer, Registers, Socket, Task, Typed, Untyped, file_type, read_user},
    memory::passed_ref,
    names::{is_named, name_file, name_peer},
    settings::layout,
};

/// Fills in `thread.wait` for the running task. The commonest sleeps are told from its registers
/// alone, which it reads without a helper, or from its last wait.
#[inline(always)]
pub fn classify_own_sleep(thread: &ThreadCells, task: Task<Typed>) {
    let registers = Registers::of(task);
    let call = registers.call().filter(|_| !task.is_io_worker());
    thread.wait.set(Wait { state: State::Idle as u8, ..Wait::default() });
    match call {
        Some(Call::Wake) if !task.is_uninterruptible() => return thread.is_dirtying.set(0),
        Some(Call::Read | Call::ReadSome) => {
            if call == Some(Call::Read) {
                thread.wait.bytes.set(registers.third().min(u32::MAX.into()) as u32);
            }
            let file = task.file(registers.first() as i32);
            on_likely_same_file(thread, file, Access::Read);
        }
        Some(Call::Aio) => _ = on_aio(thread, task.0.address(), registers.first(), 1),
        _ => {
            classify_sleep(thread, task.0.address(), registers.0.address(), 1);
            return;
        }
    }
    if thread.wait.state.get() == State::Idle as u8 {
        by_paging(thread, task.0.address(), registers.0.address());
    }
    finish(thread, registers.instruction());
}

/// Fills in `thread.wait`. `is_current` is 1 if the task's memory can be read.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn classify_sleep(
    thread: *const ThreadCells,
    task: u64,
    registers: u64,
    is_current: u32,
) -> u32 {
    let Some(thread) = passed_ref(thread) else { return 0 };
    let (task, registers) = (Task(Untyped(task)), Registers(Untyped(registers)));
    thread.wait.set(Wait { state: State::Idle as u8, ..Wait::default() });
    if task.is_io_worker() {
        // Its registers are a copy, and its waits are those of the thread that it serves.
        return 0;
    }
    let walked = task.walked_dentry();
    if walked.0.is_null() {
        by_call(thread, task.0.0, registers.0.0, is_current);
    } else {
        on_file(&thread.wait, walked.inode().0.0, walked.0.0, Access::Metadata as u32);
    }
    if thread.wait.state.get() == State::Idle as u8 {
        by_paging(thread, task.0.0, registers.0.0);
    }
    finish(thread, registers.instruction());
    0
}

#[inline(always)]
fn finish(thread: &ThreadCells, instruction: u64) {
    thread.is_dirtying.set(0);
    if State::is_storage(thread.wait.state.get()) && thread.wait.name.get() != 0 {
        thread.last_wait.set(thread.wait.get());
        thread.last_from.set(instruction);
    }
}

/// For a sleep that its call does not explain: a fault, also one within a call that copies from a
/// mapped file.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn by_paging(thread: *const ThreadCells, task: u64, registers: u64) -> u32 {
    let Some(thread) = passed_ref(thread) else { return 0 };
    let (task, registers) = (Task(Untyped(task)), Registers(Untyped(registers)));
    let is_in_call = registers.call_number() >= 0;
    let is_paging = task.is_in_iowait() && thread.wait.flags.get() & UNDECIDED == 0;
    let is_same_instruction = || thread.paged_from.get() == registers.instruction();
    let is_on_paged_file = if is_in_call {
        is_paging && is_same_instruction()
    } else {
        is_paging || is_same_instruction()
    };
    if is_on_paged_file && is_paged_file_current(thread) {
        let inode = Inode(Untyped(thread.paged_inode.get()));
        on_file(&thread.wait, inode.0.0, inode.dentry().0.0, Access::Fault as u32);
    } else if is_paging {
        thread.wait.state.set(State::Device as u8);
        thread.wait.access.set(if is_in_call { Access::Read } else { Access::Fault } as u8);
    }
    if is_paging && thread.is_dirtying.get() != 0 {
        thread.wait.access.set(Access::Write as u8);
    }
    if thread.wait.state.get() == State::Idle as u8 && task.is_uninterruptible() {
        thread.wait.state.set(State::Unknown as u8);
    }
    0
}

/// Where faults have no tracepoint, only a probed fault or a page that is still being read in
/// vouches for its file.
#[inline(always)]
fn is_paged_file_current(thread: &ThreadCells) -> bool {
    const LOCKED: u32 = 1;
    thread.paged_inode.get() != 0
        && (layout!(traces_faults) != 0
            || thread.paged_folio.get() == 0
            || Untyped(thread.paged_folio.get()).read::<u32>(0) & LOCKED != 0)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn by_call(thread: *const ThreadCells, task: u64, registers: u64, is_current: u32) -> u32 {
    let Some(thread) = passed_ref(thread) else { return 0 };
    let registers = Registers(Untyped(registers));
    let Some(call) = registers.call() else { return 0 };
    let first = registers.first();
    let (descriptor, access) = match call {
        Call::Other | Call::Wake => return 0,
        Call::Read => {
            thread.wait.bytes.set(registers.third().min(u32::MAX.into()) as u32);
            (first as i32, Access::Read)
        }
        Call::ReadSome => (first as i32, Access::Read),
        Call::Write | Call::Send => (first as i32, Access::Write),
        Call::SendFile => return on_copy(thread, task, registers.second() as i32, first as i32),
        Call::Copy => return on_copy(thread, task, first as i32, registers.third() as i32),
        Call::Sync => {
            // msync is for a mapping, which the thread has most likely just written to.
            let inode = Inode(Untyped(thread.dirtied_inode.get()));
            if on_file(&thread.wait, inode.0.0, inode.dentry().0.0, Access::Write as u32) == 0 {
                thread.wait.state.set(State::Filesystem as u8);
                thread.wait.access.set(Access::Write as u8);
            }
            return 0;
        }
        Call::Inspect if first as i32 >= 0 => (first as i32, Access::Metadata),
        Call::Inspect | Call::InspectPath | Call::Close => {
            // The walk is over, or the descriptor gone. It is taken for the file of the last wait.
            let is_same = call == Call::Close || thread.last_from.get() == registers.instruction();
            let Wait { name, filesystem, instance, state, .. } = thread.last_wait.get();
            if is_same && filesystem != 0 {
                thread.wait.set(Wait { name, filesystem, instance, state, ..Wait::default() });
            } else if call != Call::Close {
                thread.wait.state.set(State::Filesystem as u8);
            }
            thread.wait.access.set(Access::Metadata as u8);
            return 0;
        }
        Call::Sleep => return pause(thread),
        Call::Select if first as i32 == 0 => return pause(thread),
        Call::Poll if registers.second() as u32 == 0 => return pause(thread),
        // As Python does for a socket with a timeout, and for a queue.
        Call::Poll if registers.second() as u32 == 1 && is_current != 0 => {
            const POLLIN: i32 = 1;
            let [descriptor, events]: [i32; 2] = read_user(first);
            let file = Task(Untyped(task)).file(descriptor);
            // Storage is always ready to be polled, so this is no wait on storage.
            if file.inode().file_type() != file_type::SOCKET {
                return 0;
            }
            (descriptor, if events & POLLIN != 0 { Access::Read } else { Access::Write })
        }
        Call::Poll | Call::Select | Call::Events => {
            thread.wait.flags.set(UNDECIDED);
            return 0;
        }
        Call::Aio => return on_aio(thread, task, first, is_current),
        Call::Control if is_current == 0 => return 0,
        Call::Control => {
            return on_gpudirect(thread, task, registers.second() as u32, registers.third());
        }
    };
    on_open_file(thread, Task(Untyped(task)).file(descriptor).0.0, access as u32)
}

/// The ioctl is on a device of nvidia-fs. Its argument, a `struct nvfs_ioctl_ioargs`, has the file.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn on_gpudirect(thread: *const ThreadCells, task: u64, request: u32, argument: u64) -> u32 {
    const NVFS_IOCTL_READ: u32 = 0x4004_7402;
    const NVFS_IOCTL_WRITE: u32 = 0x4004_7404;
    const SIZE_AT: u64 = 16;
    const DESCRIPTOR_AT: u64 = 72;
    let (Some(thread), NVFS_IOCTL_READ | NVFS_IOCTL_WRITE) = (passed_ref(thread), request) else {
        return 0;
    };
    let access = if request == NVFS_IOCTL_READ { Access::Read } else { Access::Write };
    let file = Task(Untyped(task)).file(read_user(argument + DESCRIPTOR_AT));
    if on_file(&thread.wait, file.inode().0.0, file.dentry().0.0, access as u32) != 0
        && access == Access::Read
    {
        thread.wait.bytes.set(read_user::<u64>(argument + SIZE_AT).min(u32::MAX.into()) as u32);
    }
    0
}

/// A copy sleeps for its source until it has data in a pipe, and then for its destination.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn on_copy(thread: *const ThreadCells, task: u64, from: i32, to: i32) -> u32 {
    let task = Task(Untyped(task));
    let (from, to) = (task.file(from), task.file(to));
    let is_writing = match to.pipe() {
        Some(pipe) => pipe.is_waiting_for_room(task.0.0),
        None => !from.pipe().unwrap_or_else(|| task.splice_pipe()).is_empty(),
    };
    let (file, access) = if is_writing { (to, Access::Write) } else { (from, Access::Read) };
    on_open_file(thread, file.0.0, access as u32)
}

/// Returns true if it is on storage. The name of the last wait's file is checked only once in a
/// millisecond. A dentry is freed through RCU, so its address is not used again that soon.
#[inline(always)]
fn on_likely_same_file(thread: &ThreadCells, file: File, access: Access) -> bool {
    let seen = mix(mix(mix(0, file.0.0), file.dentry().0.0), thread.since_ns.get() >> 20);
    if mix(seen, thread.last_wait.name.get()) == thread.last_checked.get() {
        repeat_last_wait(thread, access as u8);
        return true;
    }
    let is_on_storage = on_open_file(thread, file.0.0, access as u32) != 0;
    if is_on_storage && thread.wait.name.get() != 0 {
        thread.last_checked.set(mix(seen, thread.wait.name.get()));
    }
    is_on_storage
}

#[inline(always)]
fn repeat_last_wait(thread: &ThreadCells, access: u8) {
    let (Wait { name, filesystem, instance, state, .. }, bytes) =
        (thread.last_wait.get(), thread.wait.bytes.get());
    thread.wait.set(Wait { name, filesystem, instance, state, bytes, access, ..Wait::default() });
}

/// Returns 1 if it is on storage.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn on_open_file(thread: *const ThreadCells, file: u64, access: u32) -> u32 {
    let (Some(thread), file) = (passed_ref(thread), File(Untyped(file))) else { return 0 };
    // Another file may have taken the address of the last one, but not its name too.
    let name = thread.last_wait.name.get();
    if file.0.0 == thread.last_file.get() && name != 0 && is_named(file.dentry(), name) {
        repeat_last_wait(thread, access as u8);
        return 1;
    }
    let inode = file.inode();
    if inode.file_type() != file_type::SOCKET {
        let is_on_storage = on_file(&thread.wait, inode.0.0, file.dentry().0.0, access);
        if is_on_storage != 0 {
            thread.last_file.set(file.0.0);
        }
        return is_on_storage;
    }
    let (socket, is_read) = (file.socket(), access == Access::Read as u32);
    if !socket.is_tcp() {
        return 0;
    }
    let is_client = socket.is_client();
    if is_client && (!is_read || socket.is_upload()) {
        on_socket(&thread.wait, socket);
        thread.wait.access.set(Access::Write as u8);
    } else if is_read && (thread.downloads.get() != 0 || socket.is_download()) {
        on_socket(&thread.wait, socket);
    } else if is_client {
        thread.wait.name.set(name_peer(socket.0.0));
        thread.wait.flags.set(UNDECIDED | FOR_PEER);
    } else if is_read {
        thread.wait.flags.set(UNDECIDED);
    }
    0
}

#[inline(always)]
fn pause(thread: &ThreadCells) -> u32 {
    thread.wait.state.set(State::Paused as u8);
    0
}

/// libaio's context is the address of its ring of completions. The latest of those leads to a
/// request, and so to a file; nothing lists the requests that are outstanding.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn on_aio(thread: *const ThreadCells, task: u64, ring: u64, is_current: u32) -> u32 {
    const EVENT_BYTES: u64 = 32;
    const LONG_NS: u64 = 100_000_000;
    let Some(thread) = passed_ref(thread) else { return 0 };
    let [_, length, _, tail]: [u32; 4] = if is_current != 0 { read_user(ring) } else { [0; 4] };
    // A thread that only reaps, and has nothing to reap, times out again and again.
    let has_timed_out = thread.aio_tail.get() == u64::from(tail) + 1
        && thread.since_ns.get() - thread.woken_ns.get() < LONG_NS
        && thread.woken_ns.get() - thread.aio_slept_ns.get() >= LONG_NS;
    thread.aio_tail.set(u64::from(tail) + 1);
    thread.aio_slept_ns.set(thread.since_ns.get());
    if has_timed_out {
        return 0;
    }
    // The ring's header is as long as an event.
    let latest = ring + EVENT_BYTES * u64::from(if tail == 0 { length } else { tail });
    let request: u64 = if length == 0 { 0 } else { read_user(latest + 8) };
    let [opcode, descriptor]: [u32; 2] = read_user(request + 16);
    let access = if matches!(opcode as u16, 1..=3 | 8) { Access::Write } else { Access::AsyncRead };
    let file =
        if request == 0 { File(Untyped(0)) } else { Task(Untyped(task)).file(descriptor as i32) };
    if !on_likely_same_file(thread, file, access) {
        thread.wait.state.set(State::Device as u8);
        thread.wait.access.set(access as u8);
    }
    0
}

/// Returns 0, and leaves `wait` alone, unless the inode is on storage.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn on_file(wait: *const WaitCells, inode: u64, dentry: u64, access: u32) -> u32 {
    let (Some(wait), inode) = (passed_ref(wait), Inode(Untyped(inode))) else { return 0 };
    match inode.file_type() {
        file_type::BLOCK_DEVICE => {
            wait.state.set(State::Device as u8);
            wait.filesystem.set(0);
        }
        file_type::REGULAR | file_type::DIRECTORY | file_type::LINK => {
            let filesystem = inode.filesystem();
            if filesystem.is_virtual() {
                return 0;
            }
            let state =
                if filesystem.has_block_device() { State::Device } else { State::Filesystem };
            wait.state.set(state as u8);
            wait.filesystem.set(filesystem.device_number());
            wait.instance.set(filesystem.instance());
        }
        _ => return 0,
    }
    wait.access.set(access as u8);
    wait.name.set(name_file(dentry));
    1
}

#[inline(always)]
pub fn on_socket(wait: &WaitCells, socket: Socket) {
    let (name, state) = (name_peer(socket.0.0), State::Socket as u8);
    wait.set(Wait { name, state, flags: FOR_PEER, ..Wait::default() });
}
