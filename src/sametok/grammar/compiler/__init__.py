"""Translation of GBNF and regular expressions into the Lark dialect that llguidance runs.

`gbnf` parses a grammar into `expressions`, `rewrites` simplifies them, `lexemes` divides the work between
llguidance's lexer and its parser, and `lowering` writes the result as Lark.
"""
