"""One style, and the plots that commands and studies share."""
