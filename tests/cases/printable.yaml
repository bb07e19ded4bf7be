# Text from outside, and how every client shows it. `text` has C's escapes, for bytes.
- {text: 'plain é', shown: 'plain é'}
- {text: 'é\033[2J\n\xff', shown: 'é\x1b[2J\x0a\xff'}
- {text: '\000\t\r\x7f', shown: '\x00\x09\x0d\x7f'}
# C1 controls, as characters and as stray bytes.
- {text: '\xc2\x85 \xc2\x9b \x9b', shown: '\xc2\x85 \xc2\x9b \x9b'}
# Separators, overrides and isolates.
- {text: '\xe2\x80\xa8 \xe2\x80\xae \xe2\x81\xa6 \xe2\x81\xaf', shown: '\u2028 \u202e \u2066 \u206f'}
# The marks and joiners that right-to-left text and emoji need, and spaces beside those ranges.
- {text: '\xe2\x80\x8f\xe2\x80\x8c\xe2\x80\x8d\xc2\xa0\xe2\x80\xaf', shown: "\u200f\u200c\u200d\u00a0\u202f"}
# Cut short, overlong, half of a surrogate pair, and past the last character.
- {text: '\xe2\x80 \xc0\x9b', shown: '\xe2\x80 \xc0\x9b'}
- {text: '\xed\xa0\x80 \xf4\x90\x80\x80', shown: '\xed\xa0\x80 \xf4\x90\x80\x80'}
