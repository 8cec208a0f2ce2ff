"""Clients of AWS: of the emulator, or with PRICING_ON_AWS set, wherever boto3's usual settings lead."""

import os
from typing import Any

import boto3
from botocore.config import Config

from cdcctl.streams import services

STREAM = os.environ.get("PRICING_STREAM", "market-prices")
TABLE = os.environ.get("PRICING_TABLE", "prices")
REGION = "eu-west-1"


def _options() -> dict[str, Any]:
    retrying = Config(retries={"mode": "standard", "max_attempts": 6})
    if os.environ.get("PRICING_ON_AWS"):
        return {"config": retrying}
    # So that no real account is asked or charged, whatever this machine is set up for.
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull
    )
    return {
        "endpoint_url": f"http://127.0.0.1:{services.port('emulator')}",
        "region_name": REGION,
        "aws_access_key_id": "emulator",
        "aws_secret_access_key": "emulator",
        "config": retrying.merge(Config(proxies={})),
    }


def client(service: str) -> Any:
    options = _options()
    return boto3.Session().client(service, **options)


def prices() -> Any:
    options = _options()
    return boto3.Session().resource("dynamodb", **options).Table(TABLE)
