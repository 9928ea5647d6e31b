"""The features of a dictionary, by the names that `explain` prints."""

from itertools import repeat

from koopmanrl.koopman_tensor.dictionaries.symbols import variable


def feature_names(dictionary, variables):
    printed = (part.for_print(variables, repeat(variable("g")), False) for part in dictionary.joined_parts())
    return [symbol.text or "1" for part in printed for symbol in part.symbols]
