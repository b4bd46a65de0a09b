"""What the jobs on PyTorch's DataLoader share."""

import warnings

import numpy as np
import torch

from . import samples

warnings.filterwarnings("ignore", "This DataLoader will create")
torch.set_num_threads(1)


def data_loader(job, dataset, **options):
    torch.manual_seed(job.seed)
    return torch.utils.data.DataLoader(
        dataset, job.batch, num_workers=job.workers, drop_last=True, **options
    )


def to_tensor(jpeg):
    return torch.from_numpy(np.array(samples.decode(jpeg)))
