//! Where a thread's data comes from, for the sleeps whose system call does not say.

use aya_ebpf::{
    macros::{btf_tracepoint, fentry},
    programs::{BtfTracePointContext, FEntryContext},
};
use stallscope_common::{Access, Call, State, wait_flags::SCATTERED};

use super::context::pointer;
use crate::{
    kernel::{File, Inode, Pointer, Registers, Socket, Task, Typed, Untyped, file_type, now_ns},
    memory::Update,
    names::name_peer,
    settings::{layout, setting},
    sleeps::{on_file, on_socket},
    threads,
    transfers::note_transfer,
    wakeups::{control_for, note_peer},
};

#[inline(always)]
fn untyped(context: &BtfTracePointContext, index: usize) -> Untyped {
    pointer::<Typed>(context, index).untyped()
}

/// Fires for each page, or folio of pages, that is about to be read or written.
#[btf_tracepoint(function = "mm_filemap_add_to_page_cache")]
pub fn mm_filemap_add_to_page_cache(context: BtfTracePointContext) {
    let task = Task::current();
    let Some(thread) = threads::find(task) else { return };
    let registers = Registers::of(task);
    if registers.call() == Some(Call::Write) {
        return;
    }
    let folio = untyped(&context, 0);
    let is_large = layout!(folio_pages) != 0 && folio.read::<u32>(0) & layout!(flag_page_head) != 0;
    let pages = if is_large { folio.read::<u32>(layout!(folio_pages)) } else { 1 };
    thread.filled_bytes.increase(u64::from(pages) * u64::from(setting!(page_bytes)));
    let inode = Inode::of_mapping(folio.follow(layout!(page_mapping)));
    let page = inode.0.0.wrapping_add(folio.read(layout!(page_index)));
    if thread.paged_next.replace(page.wrapping_add(pages.into())) != page {
        thread.fill_flags.set(SCATTERED);
    }
    // A filesystem reads its own metadata through its device's inode.
    if inode.file_type() == file_type::REGULAR {
        thread.paged_inode.set(inode.0.0);
        thread.paged_folio.set(folio.0);
        thread.paged_from.set(registers.instruction());
    }
}

/// Since Linux 6.12. It also covers a fault on a page that another thread is reading.
#[btf_tracepoint(function = "mm_filemap_fault")]
pub fn mm_filemap_fault(context: BtfTracePointContext) {
    let task = Task::current();
    if let Some(thread) = threads::find(task) {
        thread.paged_inode.set(Inode::of_mapping(untyped(&context, 0)).0.0);
        thread.paged_from.set(Registers::of(task).instruction());
    }
}

/// Stands in for that tracepoint on older kernels.
#[fentry(function = "filemap_fault")]
pub fn filemap_fault(context: FEntryContext) {
    let task = Task::current();
    if let Some(thread) = threads::find(task) {
        let area = pointer::<Typed>(&context, 0).untyped().follow(layout!(fault_vma));
        thread.paged_inode.set(File(area.follow(layout!(vma_file))).inode().0.0);
        thread.paged_folio.set(0);
        thread.paged_from.set(Registers::of(task).instruction());
    }
}

/// Since Linux 5.16.
#[btf_tracepoint(function = "writeback_dirty_folio")]
pub fn writeback_dirty_folio(context: BtfTracePointContext) {
    if let Some(thread) = threads::find(Task::current()) {
        thread.dirtied_inode.set(Inode::of_mapping(untyped(&context, 1)).0.0);
    }
}

/// Fires before a thread is held back for dirtying pages faster than they are written.
#[btf_tracepoint(function = "balance_dirty_pages")]
pub fn balance_dirty_pages(_: BtfTracePointContext) {
    if let Some(thread) = threads::find(Task::current()) {
        thread.is_dirtying.set(1);
    }
}

/// Fires whenever TCP has copied data to a reader.
#[btf_tracepoint(function = "tcp_rcv_space_adjust")]
pub fn tcp_rcv_space_adjust(context: BtfTracePointContext) {
    let task = Task::current();
    let Some(thread) = threads::find(task) else { return };
    let is_decided = thread.undecided_ns.get() == 0 || State::is_io(thread.outcome.state.get());
    let socket = Socket(untyped(&context, 0));
    if thread.is_skipped.get() == 0 && control_for(task.pid()).is_some() {
        note_transfer(thread, socket.0.0);
    }
    if thread.awaits_peer.replace(0) != 0 && (socket.is_client() || socket.is_download()) {
        let access = if socket.is_upload() { Access::Write } else { Access::Read };
        note_peer(thread, name_peer(socket.0.0), access as u8, now_ns());
    }
    if !(is_decided && thread.downloads.get() != 0) && socket.is_download() {
        thread.downloads.set(1);
        if !is_decided {
            on_socket(&thread.outcome, socket);
        }
    }
}

/// Runs in the thread that waited for the request, or in a worker that is about to wake that one.
#[btf_tracepoint(function = "io_uring_complete")]
pub fn io_uring_complete(context: BtfTracePointContext) {
    let Some(thread) = threads::find(Task::current()) else { return };
    if State::is_io(thread.outcome.state.get()) {
        return;
    }
    let request = untyped(&context, 1);
    // `enum io_uring_op`, which is ABI.
    let access = match request.read::<u8>(layout!(uring_opcode)) {
        1 | 4 | 22 | 60 => Access::AsyncRead,
        2 | 3 | 5 | 23 | 61 => Access::Write,
        _ => return,
    };
    let file = File(request.follow(layout!(uring_file)));
    on_file(&thread.outcome, file.inode().0.0, file.dentry().0.0, access as u32);
}
