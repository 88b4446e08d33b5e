"""Subscriptions, whatever protocol their consumers speak.

A dispatcher decides who is sent what, without I/O. Its subscription makes the calls that it needs,
and a cursor keeps a durable subscription's cold backlog for all gateways.
"""
