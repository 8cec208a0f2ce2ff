import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdcctl.errors import UsageError
from cdcctl.settings import validated
from cdcctl.warehouses.snowflake.account import Objects, column_name, parse_account, view_name


@pytest.mark.parametrize(
    ("pasted", "name", "host"),
    [
        ("myorg-shop", "myorg-shop", "myorg-shop"),
        (' "MYORG.SHOP" ', "myorg-shop", "myorg-shop"),
        ("myorg-my_shop", "myorg-my_shop", "myorg-my-shop"),
        ("https://app.snowflake.com/myorg/shop/#/homepage", "myorg-shop", "myorg-shop"),
        ("app.snowflake.com/myorg/shop", "myorg-shop", "myorg-shop"),
        ("https://app.snowflake.com/east-us-2.azure/xy12345/worksheets", "xy12345", "xy12345.east-us-2.azure"),
        ("https://MyOrg-Shop.snowflakecomputing.com:443/console/login", "myorg-shop", "myorg-shop"),
        ("xy12345.eu-central-1", "xy12345", "xy12345.eu-central-1"),
        ("xy12345.us-east-2.aws", "xy12345", "xy12345.us-east-2.aws"),
        ("myorg-shop.privatelink", "myorg-shop", "myorg-shop.privatelink"),
    ],
)
def test_an_account_is_taken_in_any_form(pasted, name, host):
    account = parse_account(pasted)
    assert (account.name, account.url) == (name, f"https://{host}.snowflakecomputing.com:443")
    assert parse_account(account.url).host == account.host


@pytest.mark.parametrize(
    "pasted", ["my org", "https://app.snowflake.com/", "https://example.com", "a.example.com", "a:b", "http://[", "a/b"]
)
def test_what_names_no_account_is_refused(pasted):
    with pytest.raises(UsageError, match="CDCCTL_SNOWFLAKE_ACCOUNT"):
        parse_account(pasted)


def test_names_need_no_quotes_where_they_can_do_without():
    assert [view_name(schema, "orders", []) for schema in ("public", "sales", None)] == [
        "ORDERS",
        "SALES_ORDERS",
        "ORDERS",
    ]
    assert [column_name(name) for name in ("orderId", "unit price", "LocalTime")] == [
        "ORDERID",
        "unit price",
        "localtime",
    ]


@given(st.lists(st.tuples(st.sampled_from(["public", "a"]), st.sampled_from(["b", "B", "a_b", "b_2"]))))
def test_no_two_views_share_a_name(tables):
    names = []
    for schema, table in tables:
        names.append(view_name(schema, table, names))
    assert len(set(names)) == len(tables)


def test_names_that_would_widen_the_sinks_rights_or_leave_their_quotes_are_refused():
    with pytest.raises(UsageError, match="same name"):
        Objects.of(validated({"snowflake_role": "cdc_owner_role"}))
    with pytest.raises(UsageError, match="CDCCTL_SNOWFLAKE_SCHEMA"):
        validated({"snowflake_schema": "it's"})
