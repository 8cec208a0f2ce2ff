"""Has Postgres work out what the connector makes of a hashed column."""

_BLOCK_BYTES = 64


def hash_key_settings(key: str) -> dict[str, str]:
    """Session settings that hold the halves of an HMAC, which Postgres has no function for."""
    padded = key.encode().ljust(_BLOCK_BYTES, b"\0")
    assert len(padded) == _BLOCK_BYTES
    return {
        f"cdcctl.{half}": bytes(byte ^ pad for byte in padded).hex() for half, pad in (("inner", 0x36), ("outer", 0x5C))
    }


def hashed_text(value: str) -> str:
    """It needs the settings above. No cast is used, since a type's owner may have given that their own code."""

    def round_of(half: str, content: str) -> str:
        return f"sha256(decode(current_setting('cdcctl.{half}'), 'hex') || {content})"

    inner = round_of("inner", f"convert_to(CASE WHEN num_nulls({value}) = 0 THEN concat({value}) END, 'UTF8')")
    return f"encode({round_of('outer', inner)}, 'hex')"
