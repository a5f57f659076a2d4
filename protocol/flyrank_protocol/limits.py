"""What a server takes at most. docs/api.md says what happens past each."""

MAX_K = 10_000
MAX_EXAMPLES = 5_000  # of each kind
MAX_TERMS = 50  # unwanted words, and conditions
MAX_DIMENSION = 16_384
CROPPED_SIDE = 3000  # pixels of a picture's short side, from which a part is cut

MAX_BODY_BYTES = 256 * 2**20
# A value takes one or two bytes to send, and dozens to hold.
MAX_VALUES = 16_000_000
MAX_OBJECTS = 100_000
MAX_HELD_BYTES = 2 * 2**30  # of the bodies being answered, and the examples of open queries

MAX_OPEN_QUERIES = 2_000
MAX_CONNECTIONS = 4_096  # on each port
MAX_REQUESTS_AT_ONCE = 1_024  # on one connection to the TCP port
