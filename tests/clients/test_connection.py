import pytest
from hypothesis import given
from hypothesis import strategies as st
from psycopg.conninfo import conninfo_to_dict

from cdcctl.clients.postgres_url import split_password, to_url
from cdcctl.monitoring.connectors import MASK, masked


@pytest.mark.parametrize(
    ("text", "url", "passwords"),
    [
        ("postgres://me:p@ss/w?rd#@db:5/app", "postgresql://me@db:5/app", ["p@ss/w?rd#"]),
        ("postgresql://me:a%40b@db/app", "postgresql://me@db/app", ["a@b", "a%40b"]),
        ("postgresql://me:100%@db/app", "postgresql://me@db/app", ["100%"]),
        ("postgresql://me@corp:pw@db/app", "postgresql://me%40corp@db/app", ["pw"]),
        ("postgresql://db:5/app?user=me@corp", "postgresql://db:5/app?user=me@corp", []),
        ("postgresql+psycopg://me@db/app", "postgresql://me@db/app", []),
        ("host=db password='a@b'", "host=db password='a@b'", []),
    ],
)
def test_urls_as_people_type_them(text, url, passwords):
    assert split_password(text) == (url, passwords)


@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), min_size=1))
def test_a_printed_url_gives_libpq_the_same_login(text):
    parameters = {"user": text, "password": text, "host": "::1", "port": "5", "dbname": text, "sslmode": "require"}
    assert conninfo_to_dict(to_url(parameters, with_password=True)) == parameters


def test_secrets_are_masked_by_key_and_inside_urls():
    config = {"database.password": "a", "url": "jdbc:postgresql://me:b@db/x?password=c&ssl=true", "topics": "t"}
    assert masked(config) == {
        "database.password": MASK,
        "topics": "t",
        "url": f"jdbc:postgresql://{MASK}@db/x?password={MASK}&ssl=true",
    }
