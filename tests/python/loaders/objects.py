"""An object for each sample, through the usual S3 clients."""

import functools

import boto3
import torch
from s3fs import S3FileSystem
from s3torchconnector import S3ClientConfig, S3MapDataset

from .pytorch import data_loader, to_tensor
from .samples import image_names, write_images
from .trainer import train

write = write_images


class Objects(torch.utils.data.Dataset):
    def __init__(self, job, fetch):
        self.keys, self.fetch = image_names(job), fetch

    def __len__(self):
        return len(self.keys)

    def __getitem__(self, index):
        return to_tensor(self.fetch(self.keys[index]))


def run(job, dataset, requests_for_sample=1):
    waits = requests_for_sample * job.batch / job.workers
    train(job, data_loader(job, dataset, shuffle=True), waits)


def with_boto3(job):
    # A client does not survive a fork, so each worker makes its own.
    client = functools.cache(lambda: boto3.client("s3", endpoint_url=job.endpoint))

    def fetch(key):
        return client().get_object(Bucket="data", Key=key)["Body"].read()

    run(job, Objects(job, fetch))


def with_s3fs(job):
    store = functools.cache(lambda: S3FileSystem(endpoint_url=job.endpoint))

    def fetch(key):
        with store().open(f"data/{key}") as file:
            return file.read()

    # An open asks for the size first.
    run(job, Objects(job, fetch), 2)


def with_s3torchconnector(job):
    dataset = S3MapDataset.from_objects(
        [f"s3://data/{key}" for key in image_names(job)],
        region="us-east-1",
        endpoint=job.endpoint,
        transform=lambda reader: to_tensor(reader.read()),
        s3client_config=S3ClientConfig(force_path_style=True),
    )
    run(job, dataset)
