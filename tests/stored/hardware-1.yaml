version: 1
banks: 16  # a comment
bank_width: 8
line_bytes: 64
warp_size: 32
