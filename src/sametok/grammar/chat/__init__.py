"""Translation of a model's response format, and of the schemas of its tools, into a grammar of one reply.

`reply` writes the reasoning, the content and the sequence of calls, `arguments` the arguments of one call,
and `values` the value of one argument. All add their definitions to a `lark.LarkBuilder`.
"""
