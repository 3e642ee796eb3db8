"""Updates, merges and views as bytes. Encoding gives the same bytes on every machine; decoding trusts nothing."""
