"""How large a change may be. Its record has a key and headers too."""

MAX_CHANGE_BYTES = 64 << 20
MAX_RECORD_BYTES = MAX_CHANGE_BYTES + (1 << 20)
