module ocean
contains
  subroutine advect()
    print '(a)', 'ready'
    flush (6)
    call sleep(1000)
  end subroutine
end module

subroutine timestep()
  use ocean
  call advect()
end subroutine

program model
  call timestep()
end program
