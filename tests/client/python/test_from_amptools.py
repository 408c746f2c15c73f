"""AmpTools configurations: their language, GlueX's amplitudes, and the .fit file."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import uproot
from command_line import CommandLine
from numpy.testing import assert_allclose
from pytest import approx

import gluex_events
import gradwire as gw
from gradwire._fitting.amptools_fit import _twice_objective

MESONS = {"two": (0.548, 0.135), "three": (0.135, 0.14, 0.14), "four": (0.135, 0.135, 0.14, 0.14)}
SIZES = {"data": 200, "bkgnd": 40, "accmc": 300, "genmc": 400}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """In the files whose names start with "pol", the beam holds its polarisation."""
    folder = tmp_path_factory.mktemp("amptools")
    for name, masses in MESONS.items():
        for seed, (role, size) in enumerate(SIZES.items()):
            particles = gluex_events.events(seed, size, masses)
            weights = np.linspace(0.1, 0.9, size) if role in ("bkgnd", "accmc") else None
            gluex_events.write(folder / f"{name}_{role}.root", particles, weights)
            particles[0, 1], particles[0, 2] = 0.3 * np.cos(seed + np.arange(size)), 0.2
            gluex_events.write(folder / f"pol{name}_{role}.root", particles, weights)
    with uproot.recreate(folder / "pol.root") as file:
        file["h"] = np.linspace(0.2, 0.4, 7), np.linspace(8.1, 8.9, 8)
    return folder


def samples(name="two", reader="ROOTDataReader {}", reaction="R"):
    return "".join(f"{r} {reaction} {reader.format(f'{name}_{r}.root')}\n" for r in SIZES)


@pytest.fixture
def read(client, folder):
    def read(text, **options):
        (folder / "fit.cfg").write_text(text)
        return gw.from_amptools(client, folder / "fit.cfg", **options)

    return read


def piecewise(form, parts):
    names = [f"pcwsBin_{k}{part}X" for k in range(3) for part in parts]
    wave = f"Piecewise 1.0 1.5 3 23 X {form} " + " ".join(f"[{name}]" for name in names)
    return [wave], "".join(f"parameter {name} {k - 1.5}\n" for k, name in enumerate(names))


FLATTE = "Flatte 0.98 {} 0.4 2 3 0.548 0.135 0.494 0.494 {}"
CUTS = "ROOTDataReaderTEM {} 0.1 9 8.3 8.7 1.0 1.5"
# Each number is the -2 ln L that AmpTools, with halld_sim's amplitudes, gives on these events.
CASES = {
    "shapes": (
        52.868660428704,
        "B P E Pi",
        [
            "Zlm 2 1 +1 -1 45 0.35;BreitWigner [pm] 0.1 2 2 3",
            f"Zlm 3 -2 -1 -1 45 0.35;{FLATTE.format('[pg]', 1)}",
            FLATTE.format(0.2, 2),
        ],
        samples(),
    ),
    "histogram": (89.191490544901, "B P E Pi", ["Zlm 3 -2 -1 -1 135 0 pol.root h"], samples()),
    "in tree": (
        40.738618308466,
        "B P E Pi",
        ["Zlm 2 1 +1 -1;PhaseOffset [pm]", "Zlm 2 2 -1 1;ComplexCoeff [pm] [pg] MagPhi"],
        samples("poltwo") + "scale R::A::w0 0.7\n",
    ),
    **{
        form: (value, "B P E Pi", waves, samples() + declared)
        for form, value, (waves, declared) in [
            ("ReIm", 462.93517981033, piecewise("ReIm", ["Re", "Im"])),
            ("MagPhi", -47.402777321932, piecewise("MagPhi", ["Mag", "Phi"])),
        ]
    },
    "cuts": (34868.852973983, "B P E Pi", ["BreitWigner 1.3 0.1 4 2 3"], samples(reader=CUTS)),
    "identical": (
        250.13193686811,
        "B P Pi Pi Pi",
        ["BreitWigner 0.7 0.1 1 2 3;BreitWigner 1.3 0.2 2 23 4"],
        samples("three") + "permute R::A::w0 0 1 3 4 2\n",
    ),
    "vector": (
        9.3586449945544,
        "B P X Y Z",
        [
            "Vec_ps_refl 1 -1 0 -1 -1 1.2 .35",
            "Vec_ps_refl 2 1 2 1 1 polAngle=0.5 polFile=pol.root polHist=h nobarrier",
            "Vec_ps_refl 0 0 1 1 1 0 .3",
        ],
        samples("three"),
    ),
    "radiative": (
        48.219620563804,
        "B P X Y Z",
        ["Vec_ps_refl 2 0 1 1 -1 omegagpi0 -1", "Vec_ps_refl 1 1 2 -1 -1 omegagpi0 gHelicity=1"],
        samples("polthree"),
    ),
    "omega": (
        -64.861190845175,
        "B P Pi0 Pi0 Y Z",
        [
            "Vec_ps_refl 1 1 2 1 -1 0.3 pol.root h omega3pi;OmegaDalitz 0.12 0.03 [pg] 0.2",
            "Vec_ps_refl 1 0 1 -1 1 0.3 0.3 omega3pi",
        ],
        samples("four"),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_likelihood_is_that_of_amptools(read, case):
    expected, particles, waves, text = CASES[case]
    text += f"parameter pm 1.2\nparameter pg 0.3 bounded 0 1\nreaction R {particles}\nsum R A B\n"
    for k, wave in enumerate([*waves, "Uniform"]):
        text += "".join(f"amplitude R::A::w{k} {factor}\n" for factor in wave.split(";"))
        text += f"initialize R::A::w{k} polar {10 + k} {0.7 * k}\n"
    nll = read(text)
    (part,), start = nll._samples, {p.name: p.value for p in nll.parameters}
    assert _twice_objective(part, part.sample.reaction, start) == approx(expected, rel=1e-6)


PLAIN = f"""\
fit small
reaction R Beam Proton Eta Pi0
{samples()}sum R A B
amplitude R::A::S Zlm 0 0 +1 +1 45 0.35
amplitude R::B::S Zlm 0 0 -1 -1 45 0.35
amplitude R::A::D Zlm 2 1 +1 +1 45 0.35
amplitude R::A::D BreitWigner 1.32 [width] 2 2 3
constrain R::B::S R::A::S
initialize R::B::S cartesian 60 0 real
initialize R::A::D cartesian 3 4
parameter width 0.11 gaussian 0.107 0.005
"""


def test_includes_defines_and_loops_give_the_plain_file(read, folder):
    (folder / "common.cfg").write_bytes(
        "\ufeffdefine beam 45 degree\r\ndefine degree 0.35\r\n".encode() + b"# caf\xe9\r\n"
    )
    written = read(
        f"""include common.cfg
        loop SUM A B
        loop PART +1 -1   # Loops on one line advance together.
        amplitude R::SUM::S\tZlm 0 0 PART PART beam
        define wave R::A::D
        amplitude wave Zlm 2 1 +1 +1 beam
        amplitude wave BreitWigner 1.32 [width] 2 2 3
        initialize wave polar 5 {math.atan2(4, 3)}
        initialize R A S cartesian 60 0 real
        constrain R::A::S R::SUM::S
        keyword parRange 3 3
        parRange width 0.05 0.2
        parameter width 0.11 gaussian 0.107 0.005
        normintfile R unused.ni
        reaction R Beam Proton Eta Pi0
        sum R SUM
        {samples()}"""
    )
    plain = read(PLAIN)
    names = "R::A::S_re", "R::A::D_re", "R::A::D_im", "width"
    assert written.parameter_names == plain.parameter_names == names
    assert written() == approx(plain(), rel=1e-13)
    assert written.parameters[-1].start_range == (0.05, 0.2)
    free = read(PLAIN.replace(" gaussian 0.107 0.005", ""))
    assert plain() - free() == approx(0.5 * (0.003 / 0.005) ** 2)


def test_own_amplitude_gets_the_particles_and_its_arguments(read):
    def slope(particles, arguments):
        return gw.exp(-arguments.value(0) * (particles[1] + arguments.momentum(1)).mass)

    nll = read(PLAIN + "amplitude R::A::D Slope [width] 23\n", amplitudes={"Slope": slope})
    sample, plain = nll.samples[0], read(PLAIN).samples[0]
    ratio = sample.mc.evaluate(sample.model.project("D") / plain.model.project("D"))
    beam = sample.mc.evaluate(sample.reaction.particles[0].e)
    assert_allclose(ratio, np.exp(-2 * 0.11 * np.sqrt(0.938**2 + 2 * 0.938 * beam)), rtol=1e-5)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("amplitud R::A::S Uniform", "no keyword 'amplitud'; the nearest are 'amplitude'"),
        ("pdf R bkg Flat", "pdf is not supported"),
        ("amplitude R::A::S TwoPiAngles 1", "no class of amplitude 'TwoPiAngles'"),
        ("amplitude R::C::S Uniform", "no sum 'C'"),
        ("amplitude R::A::S Zlm 0 0 1", "Zlm: it takes 4 or 6 or 8 arguments"),
        ("amplitude R::A::S Zlm 1 2 1 1", "Zlm: .*m must be"),
        ("amplitude R::A::S Zlm 0 0 1 1 0 35", "from 0 to 1"),
        ("amplitude R::A::S Zlm 0 0 1 1 0 0 pol.root g", "no readable histogram 'g'"),
        ("amplitude R::A::S BreitWigner [mass] 0.1 0 2 3", "no parameter 'mass'"),
        ("amplitude R::A::S BreitWigner 1,3 0.1 0 2 3", "expected a number but got '1,3'"),
        ("amplitude R::A::S BreitWigner 1.3 0.1 0 2 4", "from 0 to 3"),
        ("amplitude R::A::S Vec_ps_refl 1 0 0 1 1 omega2pi 1 2", "no option '2'"),
        ("constrain R::A::S R::A::P", "no amplitude 'R::A::P'"),
        ("initialize R::A::D cartesian 1 1 real", "no imaginary part"),
        ("parameter m 3 bounded 0 1", "within"),
        ("permute R::A::D 0 1 2 2", "each of the numbers"),
        ("normintfile R a.ni input", "not supported as input"),
        ("data R FSRootDataReader a.root nt 3", "no data reader 'FSRootDataReader'"),
        ("data R ROOTDataReader missing.root", "no file 'missing.root'"),
        ("data R ROOTDataReader two_data.root other", "no tree 'other'"),
        ("bkgnd R ROOTDataReader two_genmc.root", "must lie between"),
        ("include fit.cfg", "includes itself"),
        ("sum R X Y\nloop X a b\nloop Y a b c", "differ in length"),
        ("sum R X\nloop X X X", "grows past"),
    ],
)
def test_mistake_is_refused_with_its_line(read, line, words, monkeypatch):
    monkeypatch.setattr("gradwire._formats.amptools.lines._MOST_WORDS", 5000)
    with pytest.raises(gw.InvalidArgumentError, match=f"fit.cfg, line 16: .*{words}"):
        read(PLAIN + line)


def test_file_beside_both_the_user_and_the_configuration_is_ambiguous(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gluex_events.write("two_data.root", gluex_events.events(9, 50))
    with pytest.raises(gw.InvalidArgumentError, match="in the working directory and another"):
        read(PLAIN)


def test_fit_file_holds_the_fit_and_integrals_that_give_its_yields(read, tmp_path):
    nll = read(PLAIN)
    result, sample = gw.fit(nll), nll.samples[0]
    result.save(tmp_path / "small.fit")
    text = (tmp_path / "small.fit").read_text()
    _, waves, _, fitter, values, integrals, _, configuration = re.split(r"(?m)^\+\+\+.*\n", text)
    assert waves.split()[:6] == ["1", "R", "3", "R::A::S", "-", "1.0"]
    assert "eMatrixStatus\t3" in fitter
    _, *words = values.split()
    named = dict(zip(words[:14:2], map(float, words[1:14:2]), strict=True))
    assert named["R::B::S_re"] == result.values["R::A::S_re"] and named["R::B::S_im"] == 0
    errors = np.sqrt(np.array(words[14:], float).reshape(7, 7).diagonal())
    size, *others = result.errors.values()
    assert errors == approx([size, 0, size, 0, *others])

    parts = np.array(re.findall(r"\((.*?),(.*?)\)", integrals), float)
    coefficients = np.array(list(named.values())[:6]).view(complex)
    yields = [coefficients @ m @ coefficients.conj() for m in parts.view(complex).reshape(2, 3, 3)]
    corrected = result.propagate(gw.integral(sample.model, sample.reaction.generated())).value
    assert yields == approx([corrected, 200 - 20], rel=1e-4)
    assert read(configuration)() == nll()


def test_command_writes_the_fit_file(shared_server, folder, tmp_path, monkeypatch, capfd):
    run = CommandLine(shared_server.address, tmp_path, monkeypatch, capfd)
    (folder / "own.cfg").write_text(PLAIN + "amplitude R::A::D Half\n")
    Path("own.py").write_text("amplitudes = {'Half': lambda particles, arguments: 0.5}")
    command = f"fit {folder / 'own.cfg'} --amplitudes own.py"
    assert "R::A::S_re" in run(f"{command} --starts 3 --output result.json").out
    assert gw.load_result("result.json").best.valid
    assert Path("small.fit").read_text().startswith("*** DO NOT EDIT")
    assert "--fix cannot be given" in run(f"{command} --fix width", code=2).err
