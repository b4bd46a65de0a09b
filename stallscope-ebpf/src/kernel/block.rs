//! The block layer's bios, requests and disks.

use stallscope_common::{DeviceId, Op};

use super::{
    pointer::{Pointer, Untyped},
    task::Cgroup,
};
use crate::settings::layout;

#[derive(Clone, Copy)]
pub struct Bio<P>(pub P);

impl<P: Pointer> Bio<P> {
    #[inline(always)]
    pub fn key(self) -> u64 {
        self.0.address()
    }

    #[inline(always)]
    pub fn next(self) -> Self {
        Self(self.0.follow(layout!(bio_next)))
    }

    #[inline(always)]
    pub fn sector(self) -> u64 {
        self.0.read(layout!(bio_sector))
    }

    /// The bytes that are still to be done.
    #[inline(always)]
    pub fn bytes(self) -> u32 {
        self.0.read(layout!(bio_size))
    }

    #[inline(always)]
    pub fn status(self) -> u8 {
        self.0.read(layout!(bio_status))
    }

    #[inline(always)]
    pub fn op(self) -> Op {
        let flags = self.0.read::<u32>(layout!(bio_opf));
        // fsync sends a write of nothing with the preflush flag.
        if flags & layout!(flag_preflush) != 0 && self.bytes() == 0 { Op::Flush } else { op(flags) }
    }

    /// The address of its list of pages, which it shares with its clones and parts.
    #[inline(always)]
    pub fn pages(self) -> u64 {
        self.0.follow(layout!(bio_io_vec)).address()
    }

    /// Whether its list of pages is borrowed: from another bio, or from a registered buffer.
    #[inline(always)]
    pub fn borrows_pages(self) -> bool {
        self.has_flag(layout!(flag_bio_cloned))
    }

    /// Whether `block_bio_queue` has fired for it, which happens only once, and it has not ended.
    #[inline(always)]
    pub fn was_queued(self) -> bool {
        self.has_flag(layout!(flag_bio_queued))
    }

    #[inline(always)]
    pub fn waits_for_parts(self) -> bool {
        self.has_flag(layout!(flag_bio_chain))
    }

    #[inline(always)]
    fn has_flag(self, flag: u32) -> bool {
        u32::from(self.0.read::<u16>(layout!(bio_flags))) & flag != 0
    }

    /// For the front part of a split, the bio that it was split from.
    #[inline(always)]
    pub fn chained_to(self) -> u64 {
        self.0.untyped().read(layout!(bio_private))
    }

    #[inline(always)]
    pub fn disk(self) -> Gendisk<P> {
        Gendisk(self.bdev().follow(layout!(bdev_disk)))
    }

    #[inline(always)]
    pub fn device(self) -> DeviceId {
        DeviceId::new(self.disk().sequence(), self.bdev().read(layout!(bdev_partno)))
    }

    #[inline(always)]
    pub fn device_number(self) -> u32 {
        self.bdev().read(layout!(bdev_dev))
    }

    #[inline(always)]
    fn bdev(self) -> P {
        self.0.follow(layout!(bio_bdev))
    }

    #[inline(always)]
    pub fn cgroup_id(self) -> u64 {
        if layout!(bio_blkg) == 0 {
            return 0;
        }
        let blkcg = self.0.follow(layout!(bio_blkg)).follow(layout!(blkg_blkcg));
        Cgroup(blkcg.follow(layout!(blkcg_cgroup))).id()
    }
}

#[derive(Clone, Copy)]
pub struct Request<P>(pub P);

impl<P: Pointer> Request<P> {
    #[inline(always)]
    pub fn key(self) -> u64 {
        self.0.address()
    }

    /// The first bio that has not ended.
    #[inline(always)]
    pub fn bio(self) -> Bio<P> {
        Bio(self.0.follow(layout!(request_bio)))
    }

    #[inline(always)]
    pub fn has_one_bio(self) -> bool {
        self.0.follow(layout!(request_biotail)).address() == self.bio().key()
    }

    #[inline(always)]
    pub fn op(self) -> Op {
        op(self.0.read(layout!(request_cmd_flags)))
    }

    #[inline(always)]
    pub fn sector(self) -> u64 {
        self.0.read(layout!(request_sector))
    }

    /// The bytes that are still to be done.
    #[inline(always)]
    pub fn bytes(self) -> u32 {
        self.0.read(layout!(request_data_len))
    }

    /// Whether its bio has a cache flush still to come, and so outlasts this completion.
    #[inline(always)]
    pub fn in_flush_sequence(self) -> bool {
        self.0.read::<u32>(layout!(request_rq_flags)) & layout!(flag_flush_sequence) != 0
    }

    /// Whether no driver has it.
    #[inline(always)]
    pub fn is_idle(self) -> bool {
        self.0.read::<u32>(layout!(request_state)) == 0
    }

    /// Null for a queue that has no disk.
    #[inline(always)]
    pub fn disk(self) -> Gendisk<P> {
        Gendisk(self.0.follow(layout!(request_q)).follow(layout!(queue_disk)))
    }

    #[inline(always)]
    pub fn hardware_queue(self) -> u16 {
        self.0.follow(layout!(request_hctx)).read::<u32>(layout!(hctx_queue_num)) as u16
    }

    /// The key of the bio that a cache flush is for. A flush has no bio of its own, but borrows
    /// the tag of the first request that waits for it (`blk_kick_flush`).
    #[inline(always)]
    pub fn flushed_bio(self) -> u64 {
        let request = self.0.untyped();
        let hctx = request.follow(layout!(request_hctx));
        let (tags, tag) = match request.read::<i32>(layout!(request_internal_tag)) {
            ..0 => (hctx.follow(layout!(hctx_tags)), request.read(layout!(request_tag))),
            tag => (hctx.follow(layout!(hctx_sched_tags)), tag),
        };
        let requests = tags.follow(layout!(tags_static_rqs));
        let waiter: Untyped = requests.follow(tag as u32 * size_of::<u64>() as u32);
        waiter.read(layout!(request_biotail))
    }
}

#[derive(Clone, Copy)]
pub struct Gendisk<P>(pub P);

impl<P: Pointer> Gendisk<P> {
    #[inline(always)]
    pub fn sequence(self) -> u64 {
        self.0.read(layout!(disk_seq))
    }

    #[inline(always)]
    pub fn id(self) -> DeviceId {
        DeviceId::new(self.sequence(), 0)
    }

    #[inline(always)]
    pub fn queue_address(self) -> u64 {
        self.0.follow(layout!(disk_queue)).address()
    }

    #[inline(always)]
    pub fn device_number(self) -> u32 {
        self.0.follow(layout!(disk_part0)).read(layout!(bdev_dev))
    }

    /// Whether its driver may pass on clones of the bios that it is given.
    #[inline(always)]
    pub fn may_clone(self) -> bool {
        let takes_bios =
            !self.0.follow(layout!(disk_fops)).follow(layout!(fops_submit_bio)).is_null();
        // An NVMe namespace passes on the bio itself.
        takes_bios && self.0.untyped().read::<[u8; 4]>(layout!(disk_name)) != *b"nvme"
    }
}

#[inline(always)]
fn op(flags: u32) -> Op {
    match flags & 0xff {
        0 => Op::Read,
        1 => Op::Write,
        2 => Op::Flush,
        3 => Op::Discard,
        code if code == layout!(op_zone_append) => Op::Write,
        code if code & !1 == layout!(op_driver_in) => Op::Passthrough,
        _ => Op::Other,
    }
}
