"""Compilation of the kernel by LLVM. Importing this takes about 50 ms, and compiling 100 ms."""

from typing import Any

from llvmlite import binding

from slopewise.kernel.generator import generate_kernel
from slopewise.kernel.layout import Target


def compile_to_object(target: Target, triple: str | None = None) -> bytes:
    """Return the kernel's object file for `target`, on the platform `triple` or else this one."""
    machine = _create_machine(target, triple)
    return bytes(machine.emit_object(_build_module(target, machine)))


def compile_to_assembly(target: Target, triple: str | None = None) -> str:
    """Return the instructions that `compile_to_object` encodes."""
    machine = _create_machine(target, triple)
    return str(machine.emit_assembly(_build_module(target, machine)))


def extract_machine_code(object_file: bytes) -> bytes:
    """Return the instructions in an ELF `object_file`. Raise `OSError` if they need linking."""
    sections = binding.ObjectFileRef.from_data(object_file).sections()
    contents = {section.name(): section.data() for section in sections}
    if b".rela.text" in contents:
        raise OSError("The kernel refers to addresses outside its own code.")
    return bytes(contents[b".text"])


def link_object(object_file: bytes, target: Target) -> tuple[int, object]:
    """Load `object_file`. Return the kernel's address, and the owner of that memory."""
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _create_machine(target))
    engine.add_object_file(binding.ObjectFileRef.from_data(object_file))
    engine.finalize_object()
    return engine.get_function_address("kernel"), engine


def _create_machine(target: Target, triple: str | None = None) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    platform = binding.Target.from_triple(triple or binding.get_process_triple())
    return platform.create_target_machine(cpu=target.cpu, reloc="pic", codemodel="small", jit=True)


def _build_module(target: Target, machine: Any) -> Any:
    """Generate the kernel. The only pass that it needs moves its variables into registers."""
    module = binding.parse_assembly(generate_kernel(target))
    module.triple = machine.triple
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    options = binding.create_pipeline_tuning_options()
    passes.run(module, binding.create_pass_builder(machine, options))
    return module
