import numpy as np
import onnx
import pytest

import gate_project


def marked(project, arguments, fixtures="", body="pass"):
    project.makepyfile(test_it=f"import pytest\n@pytest.mark.onnx2tf({arguments})\ndef test_it({fixtures}): {body}")


def test_a_glob_gives_one_test_for_each_model_and_a_table(project):
    marked(project, "'models/*.onnx'")
    result = project.runpytest("-v", "--strict-markers")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["*= onnx2tf =*", "Check * Result *", "*models/a.onnx* pass *", "2 checks: 2 pass"])


def test_paths_are_relative_to_the_test_file_then_to_the_root(project):
    folder = project.mkdir("deep")
    onnx.save(gate_project.network(faulty=True), folder / "net.onnx")
    folder.joinpath("test_it.py").write_text(
        "import pytest\n"
        "@pytest.mark.onnx2tf('net.onnx', tflite='wrong.tflite')\n"
        "def test_it(parity): assert (parity.model, parity.candidate) == ('deep/net.onnx', 'wrong.tflite')"
    )
    project.runpytest().assert_outcomes(passed=1)


@pytest.mark.parametrize("fixtures", ["", "parity"])
def test_a_mismatch_fails_with_the_evidence_and_no_traceback(project, fixtures):
    marked(project, "'net.onnx', tflite='wrong.tflite', seed=7", fixtures)
    result = project.runpytest()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        ["mismatch: wrong.tflite *", "*output 'y' * of * values*", "*worst at *", "*tolerance: *", "*seed=7*"]
    )
    result.stdout.no_fnmatch_line("*pytest_onnx2tf/*")
    result.stdout.no_fnmatch_line("*pluggy/*")


def test_the_body_gets_the_record_and_can_fail_the_check(project):
    marked(project, "'net.onnx'", "parity", "assert parity.passed and parity.facts.size < 10")
    result = project.runpytest()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["1 check: 1 test failed"])


def test_a_broken_budget_fails(project):
    marked(project, "'net.onnx', max_size=100")
    project.runpytest().stdout.fnmatch_lines(["*max_size: the file has * bytes*", "1 check: 1 over budget"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'nowhere/*.onnx'", "*'nowhere/[*].onnx' matches no file in *"),
        ("'absent.onnx'", "*absent.onnx does not exist*"),
        ("'good.tflite'", "*good.tflite is a TFLite file*"),
        ("'net.onnx', tflite='absent.tflite'", "*absent.tflite*"),
        ("'net.onnx', max_transpose=0", "*no option 'max_transpose'. Did you mean 'max_transposes'?"),
        ("'net.onnx', atol='small'", "*atol must be a number*"),
        ("'net.onnx', converter='bundeld'", "*Unknown converter 'bundeld'*"),
        ("'net.onnx', inputs='misnamed.npz'", "*'image'*"),
        ("", "*marker names no model*"),
        ("[]", "*path of a model is empty*"),
    ],
)
def test_a_bad_marker_fails_its_own_test_with_a_short_message(project, arguments, message):
    np.savez(project.path / "misnamed.npz", image=np.zeros((1, 3, 8, 8), np.float32), other=np.zeros(1))
    marked(project, arguments)
    project.makepyfile(test_other="def test_other(): pass")
    result = project.runpytest()
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.fnmatch_lines(["*_ test_it* _*", message], consecutive=True)


def test_the_parity_fixture_needs_a_marker(project):
    project.makepyfile("def test_it(parity): pass")
    result = project.runpytest()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["The parity fixture needs a marker*"])


def test_the_marker_checks_wherever_pytest_allows_one(project):
    project.makepyfile(
        """
        import shutil, unittest
        import gate_project, pytest

        wrong = pytest.mark.onnx2tf("net.onnx", tflite="wrong.tflite", find_culprit=False)

        @wrong
        class TestClass:
            def test_fails(self): pass

        class TestUnit(unittest.TestCase):
            @wrong
            def test_fails(self): pass

        @pytest.mark.parametrize("n", [pytest.param(1, marks=wrong)])
        def test_fails(n): pass

        @pytest.mark.onnx2tf("net.onnx", tflite="good.tflite")
        @pytest.mark.onnx2tf(gate_project.network())
        def test_stacked(): pass

        @pytest.fixture
        def exported():
            shutil.copy("net.onnx", "exported.onnx")

        @pytest.mark.onnx2tf("exported.onnx")
        def test_written_by_a_fixture(exported): pass

        @pytest.mark.xfail(raises=AssertionError, strict=True)
        @wrong
        def test_known_fault(): pass

        @pytest.mark.xfail
        @pytest.mark.onnx2tf("absent.onnx")
        def test_fails_although_a_fault_is_known(): pass

        @pytest.mark.xfail
        def test_fails_for_a_misspelt_option(onnx2tf_check):
            onnx2tf_check("net.onnx", convert_options={"quantise": "int8"})

        @pytest.mark.skip
        @wrong
        def test_skipped(): pass
        """
    )
    result = project.runpytest()
    result.assert_outcomes(failed=5, passed=3, xfailed=1, skipped=1)
    result.stdout.fnmatch_lines(["9 checks: 3 mismatch, 2 error, 1 mismatch (expected), 3 pass"])


def test_fuzz_shapes_runs_one_conversion_at_several_sizes(project):
    import pytest_onnx2tf._gate.drawn_sizes  # noqa: F401  (Hypothesis does not survive being forgotten by pytester)

    marked(project, "'net.onnx', fuzz_shapes=8, seed=3", "parity", "assert len(parity.input_shapes) > 1 < parity.seed")
    project.runpytest().assert_outcomes(passed=1)


def test_onnx2tf_check_applies_the_settings_and_joins_the_summary(project):
    project.makepyfile(
        """
        import pytest

        @pytest.mark.onnx2tf(samples=2)
        def test_good(onnx2tf_check):
            record = onnx2tf_check("net.onnx")
            assert (record.seed, record.samples) == (5, 2)
            assert onnx2tf_check("net.onnx", seed=6).seed == 6

        def test_wrong(onnx2tf_check):
            onnx2tf_check("net.onnx", tflite="wrong.tflite")
        """
    )
    result = project.runpytest("--onnx2tf-seed=5")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["E *AssertionError: mismatch: *", "3 checks: 1 mismatch, 2 pass"])
    result.stdout.no_fnmatch_line("*pytest_onnx2tf/*")


def test_a_hypothesis_test_reports_only_its_last_example(project):
    import hypothesis.strategies  # noqa: F401

    project.makepyfile(
        """
        from hypothesis import given, settings, strategies

        @settings(max_examples=3, deadline=None, database=None)
        @given(seed=strategies.integers(0, 99))
        def test_seeds(onnx2tf_check, seed):
            onnx2tf_check("net.onnx", tflite="good.tflite", seed=seed)
        """
    )
    project.runpytest().stdout.fnmatch_lines(["1 check: 1 pass"])


def test_only_the_default_deadline_of_tests_that_may_check_is_lifted(project):
    import hypothesis.strategies  # noqa: F401

    source = """
        from datetime import timedelta
        from hypothesis import given, settings, strategies
        {imports}

        @settings(settings.get_profile("default"), database=None, {chosen})
        @given(flag=strategies.none())
        def test_deadline(flag):
            assert settings().deadline == {expected}
        """
    imports = "from pytest_onnx2tf import assert_parity"
    project.makepyfile(
        test_lifted=source.format(imports=imports, chosen="", expected=None),
        test_chosen=source.format(imports=imports, chosen="deadline=9000", expected="timedelta(seconds=9)"),
        test_unrelated=source.format(imports="", chosen="", expected="timedelta(seconds=0.2)"),
    )
    project.runpytest().assert_outcomes(passed=3)
