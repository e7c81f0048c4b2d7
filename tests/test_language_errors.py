"""A mistake in a kernel is a `CompilationError` at the user's line. The front end's own tests cover each message."""

import inspect

import pytest
import torch
from snippets import body, define

import warploom as wl
import warploom.language as tl
from warploom.language.extra import cuda, libdevice

BLOCK_SIZE = tl.constexpr(16)


def error_of(kernel, *arguments):
    with pytest.raises(wl.CompilationError) as caught:
        kernel.warmup(torch.float32, *arguments, grid=(1,))
    return caught.value


def snippet(code, **names):
    return wl.jit(define("def kernel(p):\n" + body(code), **names))


def test_an_error_shows_the_line_with_a_caret_and_advice():
    @wl.jit
    def kernel(p):
        tl.store(p + tl.arange(0, BLOK_SIZE), 0)  # noqa: F821

    line = kernel.src_line + 1
    assert [text.strip() for text in str(error_of(kernel)).splitlines()] == [
        "error: `BLOK_SIZE` is not defined",
        f"--> {__file__}:{line}:35",
        "|",
        f"{line} |         tl.store(p + tl.arange(0, BLOK_SIZE), 0)  # noqa: F821",
        "|                                   ^^^^^^^^^",
        "|",
        "= help: did you mean `BLOCK_SIZE`?",
    ]


@wl.jit
def widen(x):
    return x.to(tl.flaot64)


def test_an_error_in_a_helper_names_the_call():
    text = str(error_of(snippet("widen(tl.load(p))", widen=widen)))
    assert f"{__file__}:{widen.src_line + 1}" in text
    assert "in this call of `widen`" in text and "did you mean `float64`?" in text


def test_a_static_assertion_has_its_own_class():
    error = error_of(snippet("tl.static_assert(p.dtype.element_ty == tl.int8, f'not {p.dtype.element_ty}')"))
    assert type(error).__name__ == "CompileTimeAssertionFailure"
    assert "static assertion failed: not fp32" in str(error)


def test_an_exception_at_compile_time_is_reported_at_its_call():
    text = str(error_of(snippet("invert(0)", invert=lambda x: 1 / x)))
    assert "ZeroDivisionError" in text and "^^^^^^^^^" in text


def test_a_python_function_cannot_take_run_time_values():
    assert "decorate it with `@jit`" in str(error_of(snippet("twice(tl.load(p))", twice=lambda x: 2 * x)))


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    assert "nested deeper than the limit" in str(error_of(snippet("len(endless)", endless=endless)))


@pytest.mark.simulator
def test_inline_ptx_that_the_simulator_lacks_is_not_called_a_bug():
    kernel = snippet("tl.store(p, tl.inline_asm_elementwise('sad.u32 $0, $1, 2, 0;', '=r,r', [1], tl.int32, True, 1))")
    with pytest.raises(ValueError, match=r"cannot run the inline PTX of `kernel`: .*`sad.u32`"):
        kernel[(1,)](torch.zeros(1))


def test_builtins_refuse_to_run_on_the_host():
    for function in (tl.load, wl.pipe, libdevice.tanh):
        with pytest.raises(RuntimeError, match="only inside a @jit function"):
            function(1)


@pytest.mark.parametrize("module", [tl, cuda, libdevice], ids=lambda module: module.__name__)
def test_the_compiler_knows_every_function_that_python_exports(module):
    names = [name for name in dir(module) if name[0] != "_" and inspect.isfunction(getattr(module, name))]
    functions = {f"f_{name}": getattr(module, name) for name in names if name != "builtin"}
    code = "\n".join(f"tl.static_assert({alias} is module.{alias[2:]})" for alias in functions)
    assert snippet(code, module=module, **functions).warmup(torch.float32, grid=(1,)) is not None
