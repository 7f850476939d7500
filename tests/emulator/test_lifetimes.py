"""Which instructions run only once, and which registers share their storage."""

from popcorn_kit.emulator.ptx.lifetimes import invariant_statements, shared_storage
from popcorn_kit.emulator.ptx.parser import parse_module
from popcorn_kit.emulator.translation import statements_of


def statements(body):
    module = parse_module(
        ".version 8.0\n.target sm_90\n.address_size 64\n"
        ".visible .entry k(.param .u32 n) {\n"
        f".reg .b32 %r<9>; .reg .b64 %rd<2>; .reg .pred %p<2>;\n{body}\nret;\n}}\n"
    )
    return statements_of(module, "k")


def sharing(body):
    """The registers that use another's storage, by their names."""
    code = statements(body)
    owners = shared_storage(code, invariant_statements(code))
    return {key[:3]: owner[:3] for key, owner in owners.items() if key != owner}


def test_only_what_is_the_same_in_every_block_is_invariant():
    code = statements("""
        ld.param.u32 %r0, [n];
        mov.u32 %r1, %tid.x;
        setp.lt.u32 %p0, %r1, %r0;
        mov.u32 %r2, %ctaid.x;
        add.u32 %r3, %r1, %r2;
        mov.u32 %r4, %clock;
        ld.shared.u32 %r5, [%r1];
        @%p0 mov.u32 %r6, 1;
        add.cc.u32 %r7, %r0, %r1;
        mov.u32 %r8, 0;
        add.u32 %r8, %r8, 1;
    """)
    assert invariant_statements(code) == {0, 1, 2}


def test_storage_is_free_after_its_last_use_and_for_its_own_width():
    assert sharing("""
        mov.u32 %r0, %ctaid.x;
        add.u32 %r1, %r0, 1;
        setp.eq.u32 %p0, %r1, 0;
        cvt.u64.u32 %rd0, %r1;
        add.u32 %r2, %r1, 1;
    """) == {"%r2": "%r0"}


def test_a_value_that_a_loop_needs_again_keeps_its_storage():
    assert not sharing("""
        mov.u32 %r0, %ctaid.x;
    again:
        ld.shared.u32 %r1, [%r0];
        add.u32 %r2, %r1, 1;
        setp.eq.u32 %p0, %r2, 0;
        @%p0 bra again;
    """)


def test_a_register_that_may_be_unwritten_gets_no_other_value():
    assert not sharing("""
        mov.u32 %r0, %ctaid.x;
        setp.eq.u32 %p0, %r0, 0;
        @%p0 mov.u32 %r1, 1;
        add.u32 %r2, %r2, %r1;
    """)
