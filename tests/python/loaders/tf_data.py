"""tf.data: TFRecord files, interleaved and decoded by TensorFlow's own threads."""

import tensorflow as tf

from . import samples
from .trainer import train


def write(job):
    original = f"{job.scratch}/original"
    with tf.io.TFRecordWriter(original) as file:
        for _ in range(job.batch):
            file.write(samples.jpeg())
    samples.multiply(
        original, job.folder, (f"{i}.tfrecord" for i in range(samples.STEPS))
    )


def tfrecords(job):
    paths = [f"{job.mount}/{i}.tfrecord" for i in range(samples.STEPS)]
    records = tf.data.Dataset.from_tensor_slices(paths).interleave(
        tf.data.TFRecordDataset, job.workers, num_parallel_calls=job.workers
    )
    images = records.map(tf.io.decode_jpeg, num_parallel_calls=2)
    # An open and a read for each file. Twice as many files as it interleaves are read ahead.
    train(job, images.batch(job.batch).prefetch(2), 2 / (3 * job.workers))
