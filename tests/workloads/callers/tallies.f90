! Two threads count side by side. The first argument picks the array.
module tallies
  implicit none
  type :: tally_t
    integer(8) :: hits
  end type
  integer, volatile :: fixed(4, 0:1)
  integer, allocatable, volatile :: seeds(:)
  type(tally_t), allocatable, volatile :: each(:)
contains
  subroutine bump(counts, thread)
    integer, volatile, intent(inout) :: counts(:)
    integer, intent(in) :: thread
    integer :: turn
    do turn = 1, 1000
      counts(thread + 1) = ieor(counts(thread + 1), turn)
    end do
  end subroutine
end module

program count
  use, intrinsic :: iso_fortran_env, only: error_unit
  use omp_lib
  use tallies
  implicit none
  character(1) :: array
  integer :: thread, turn
  real(8) :: deadline
  call get_command_argument(1, array)
  allocate (seeds(2), each(0:1))
  deadline = omp_get_wtime() + 120
  write (error_unit, '(a)') 'ready'
  flush (error_unit)
  !$omp parallel num_threads(2) private(thread, turn)
  thread = omp_get_thread_num()
  do while (omp_get_wtime() < deadline)
    do turn = 1, 10000
      select case (array)
      case ('f')
        fixed(3, thread) = ieor(fixed(3, thread), turn)
      case ('e')
        each(thread)%hits = each(thread)%hits + 1
      case default
        call bump(seeds, thread)
      end select
    end do
  end do
  !$omp end parallel
end program
