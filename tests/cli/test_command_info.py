"""`psbd info`, against dense NumPy."""

import json

import numpy as np
import pytest
import scipy.sparse as sp

import psbd
from psbd.cli import plots
from tests.cli.support import svg_texts
from tests.saddle_points import stokes
from tests.support import distributed, laplacian, random_descriptor, random_matrix, system


@pytest.fixture
def info(ctx, command, folder):
    def run(S, *arguments):
        if ctx.rank == 0:
            sp.save_npz(folder / "A.npz", sp.csr_array(S))
        status, out, err = command(folder / "A.npz", *arguments, name="info")
        assert (status, err) == (0, "")
        return json.loads(out) if "--json" in arguments else out

    return run


@pytest.mark.two_ranks_suffice
def test_symmetry_is_told_apart(info, rng):
    B, C = (random_matrix(rng, (9, 9), 20, dtype).toarray() for dtype in (float, complex))
    hidden = np.array([[1e30, 0, 0], [0, 1, 2e-6], [0, 1e-6, 1]])  # a large row must not hide a small one
    for S, kinds, words in [
        (B + B.T * (1 + 2e-16), {"symmetric", "hermitian", "pattern"}, "symmetric"),
        (B - B.T, {"skew_symmetric", "pattern"}, "skew-symmetric"),
        (C + C.T, {"symmetric", "pattern"}, "complex symmetric, not Hermitian"),
        (C + C.conj().T, {"hermitian", "pattern"}, "Hermitian"),
        (hidden, {"pattern"}, "in the pattern only"),
        (B, set(), "none"),
    ]:
        assert {kind for kind, holds in info(S, "--json")["symmetry"].items() if holds} == kinds
        assert f"symmetry {words}\n" in info(S)


@pytest.mark.two_ranks_suffice
def test_the_structure_and_the_plan_are_those_of_a_solve(ctx, info):
    S = stokes(42)
    found, result = info(S, "--json")["solver"], psbd.solve(*system(ctx, S, np.ones(S.shape[0])))
    assert (found["kind"], found["constraints"]) == ("saddle", 42 * 42 - 1)
    assert found["plan"][0]["candidate"] == f"{result.method}(restart=50) + {result.preconditioner}"
    assert found["plan"][1]["candidate"] in info(S)


def test_the_diagonal_is_counted(info):
    S = np.array([[4.0, -1, 0, 3], [1, 0, 0, 0], [0, 5, -2, 0], [0, 0, 0.25, 0.5]])
    counts = {"positive": 2, "negative": 1, "zero": 1, "complex": 0, "dominant_rows": 2}
    assert info(S, "--json")["diagonal"] == {**counts, "min_magnitude": 0, "max_magnitude": 4}


@pytest.mark.two_ranks_suffice
def test_a_matrix_that_is_not_square_or_has_no_entries_is_described(info, folder):
    for S in (np.ones((2, 5)), np.zeros((1, 3))):
        report = info(S, "--json", "--plot", folder / "a.png")
        assert (report["symmetry"], report["diagonal"], report["nonzeros"]) == (None, None, np.count_nonzero(S))
        assert "not square" in info(S)


def test_memory_and_halo_are_those_of_the_real_matrix(ctx, info):
    S = laplacian(6000)
    report = info(S, "--json")
    for format in ("csr", "ell", "hdia"):
        assert report["bytes"][format] == ctx.comm.sum(psbd.Matrix.from_global(S, ctx, format).nbytes)
    assert report["bytes_are_lower_bounds"] == ["dense"]
    assert report["bytes"]["dense"] >= 8 * 6000**2 / ctx.size
    cuts, most = 2 * (ctx.size - 1), min(2, ctx.size - 1)
    assert report["halo_entries"] == cuts
    assert report["halo"] == {"bytes": 8 * cuts, "messages": cuts, "max_entries": most, "max_neighbours": most}


@pytest.mark.parametrize("cells", [400, 7])
def test_the_picture_counts_every_entry_in_its_cell(ctx, rng, monkeypatch, cells):
    monkeypatch.setattr(plots, "CELLS", cells)
    for _ in range(4):
        S, descs = random_matrix(rng, (21, 35), 90, float), [random_descriptor(ctx, n, rng) for n in (21, 35)]
        whole, own, ghost = plots.cell_counts(distributed(S, *descs, format="csr"))
        rows, columns = (ctx.comm.allgather(np.array(desc.owned)) for desc in descs)
        filled = S.toarray() != 0
        by_rank = filled[np.concatenate(rows)][:, np.concatenate(columns)]
        is_own = np.equal.outer(*(np.repeat(range(ctx.size), list(map(len, parts))) for parts in (rows, columns)))
        for counts, entries in [(whole, filled), (own, by_rank & is_own), (ghost, by_rank & ~is_own)]:
            assert np.array_equal(counts, entries if cells == 400 else entries.reshape(7, 3, 7, 5).sum(axis=(1, 3)))


def test_the_picture_has_the_partition_on_several_ranks(ctx, command, folder):
    assert command("poisson3d:4", "--plot", folder / "a.svg", name="info")[0] == 0
    texts = svg_texts(folder / "a.svg")
    assert texts >= {"poisson3d:4", "64 x 64, 352 nonzeros"}
    assert any(f"block, {ctx.size} ranks" in text for text in texts) == (ctx.size > 1)


def test_a_file_of_coordinates_divides_a_shuffled_line_into_pieces(ctx, info, command, folder, rng):
    order = rng.permutation(90)
    if ctx.rank == 0:
        np.save(folder / "x.npy", order)
    options = "--partition", "rcb", "--coordinates", folder / "x.npy"
    assert info(laplacian(90)[order][:, order], "--json", *options)["halo_entries"] == 2 * (ctx.size - 1)
    status, _, err = command("poisson3d:3", *options, name="info")
    assert (status, "has its own" in err) == (2, True)


def test_a_matrix_without_rows_is_described(info):
    report = info(sp.csr_array((0, 0)), "--json")
    assert (report["nonzeros"], report["solver"]["constraints"], report["solver"]["block_size"]) == (0, 0, 1)
    assert "auto tries in turn" in info(sp.csr_array((0, 0)))


def test_info_shows_the_choice_that_a_solve_makes_and_why(ctx, command, files):
    dense, _, matrix, _ = files
    report, lengths = json.loads(command(matrix, "--json", name="info")[1]), np.count_nonzero(dense, axis=1)
    assert report["row_lengths"] == {"min": lengths.min(), "mean": lengths.mean(), "max": lengths.max()}
    assert report["stored_entries"]["csr"] == report["nonzeros"] == lengths.sum()
    assert report["format"] == json.loads(command(matrix, "--json")[1])["format"]
    status, out, _ = command("poisson3d:32", name="info")
    assert status == 0
    assert out.count("on cuda: hdia, because the entries lie on diagonals") == 1
