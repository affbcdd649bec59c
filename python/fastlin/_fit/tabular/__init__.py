"""Ensembles of small MLPs on a table's terms.

`basis` says how a member's first layer learns, `recipe` what the table's shape decides, `members`
trains them side by side, and `ensemble` lets the held-out loss decide the rest.
"""
