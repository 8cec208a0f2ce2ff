# /// script
# dependencies = ["boto3", "psycopg[binary]"]
# ///
"""Makes the Kinesis stream and the DynamoDB table, where they are missing."""

from contextlib import suppress

import aws


def create() -> None:
    kinesis, dynamodb = aws.client("kinesis"), aws.client("dynamodb")
    with suppress(kinesis.exceptions.ResourceInUseException):
        kinesis.create_stream(StreamName=aws.STREAM, ShardCount=1)
    with suppress(dynamodb.exceptions.ResourceInUseException):
        dynamodb.create_table(
            TableName=aws.TABLE,
            KeySchema=[{"AttributeName": "flat_id", "KeyType": "HASH"}, {"AttributeName": "night", "KeyType": "RANGE"}],
            AttributeDefinitions=[
                {"AttributeName": "flat_id", "AttributeType": "N"},
                {"AttributeName": "night", "AttributeType": "S"},
            ],
            BillingMode="PAY_PER_REQUEST",
            StreamSpecification={"StreamEnabled": True, "StreamViewType": "NEW_IMAGE"},
        )
    kinesis.get_waiter("stream_exists").wait(StreamName=aws.STREAM)
    dynamodb.get_waiter("table_exists").wait(TableName=aws.TABLE)


if __name__ == "__main__":
    create()
    print(f"The stream {aws.STREAM} and the table {aws.TABLE} are there.")
