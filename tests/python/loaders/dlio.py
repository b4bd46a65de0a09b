"""DLIO, the benchmark under MLPerf Storage, with its own loop over NPZ files."""

import numpy as np
from dlio_benchmark.main import DLIOMPI, DLIOBenchmark

from . import samples
from .trainer import Trainer, await_delay


def write(job):
    original = f"{job.scratch}/original.npz"
    np.savez(original, x=np.zeros((64, 64, 1), np.uint8), y=[0])
    names = (f"train/{i}.npz" for i in range(samples.STEPS * job.batch))
    samples.multiply(original, job.folder, names)
    samples.multiply(original, job.folder, ["valid/0.npz"])


def npz(job):
    DLIOMPI.get_instance().initialize()
    benchmark = DLIOBenchmark(
        {
            "framework": "pytorch",
            "workflow": {"generate_data": False, "train": True},
            "dataset": {
                "data_folder": job.mount,
                "format": "npz",
                "num_files_train": samples.STEPS * job.batch,
                "num_samples_per_file": 1,
                "record_length": 64 * 64,
            },
            "reader": {
                "data_loader": "pytorch",
                "batch_size": job.batch,
                "read_threads": job.workers,
                "multiprocessing_context": "fork",
            },
            "output": {"folder": f"{job.scratch}/output"},
        }
    )
    benchmark.initialize()
    # Its own stand-in for the GPU is a sleep.
    trainer = Trainer(job)
    benchmark.framework.compute = lambda *_: trainer.step()
    # An open and two reads for each sample.
    await_delay(job, 3 * job.batch / job.workers)
    benchmark.run()
